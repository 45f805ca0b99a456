package api

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

func (s *Server) assistantRoutes(on routes) {
	on(http.MethodPost, "/assistants", s.createAssistant)
	on(http.MethodPost, "/assistants/search", s.searchAssistants)
	on(http.MethodPost, "/assistants/count", s.countAssistants)
	on(http.MethodGet, "/assistants/{assistant_id}", s.getAssistant)
	on(http.MethodPatch, "/assistants/{assistant_id}", s.patchAssistant)
	on(http.MethodDelete, "/assistants/{assistant_id}", s.deleteAssistant)
	on(http.MethodGet, "/assistants/{assistant_id}/graph", s.drawGraph)
	on(http.MethodGet, "/assistants/{assistant_id}/schemas", s.getSchemas)
	on(http.MethodGet, "/assistants/{assistant_id}/subgraphs", s.getSubgraphs)
	on(http.MethodGet, "/assistants/{assistant_id}/subgraphs/{namespace}", s.getSubgraphs)
	on(http.MethodPost, "/assistants/{assistant_id}/versions", s.listVersions)
	on(http.MethodPost, "/assistants/{assistant_id}/latest", s.setLatestVersion)
}

func (s *Server) createAssistant(w http.ResponseWriter, r *http.Request) error {
	body, err := bodyOf[resources.NewAssistant](r)
	if err != nil {
		return err
	}
	assistant, err := s.options.Assistants.Create(r.Context(), callerOf(r), body)
	return reply(w, assistant.Object().JSON(), err)
}

func (s *Server) searchAssistants(w http.ResponseWriter, r *http.Request) error {
	search, err := bodyOf[resources.AssistantSearch](r)
	if err != nil {
		return err
	}
	found, more, err := s.options.Assistants.Search(r.Context(), callerOf(r), search)
	if err != nil {
		return err
	}
	setPagination(w, search.Page, len(found), more)
	return reply(w, list(found, search.Select), nil)
}

func (s *Server) countAssistants(w http.ResponseWriter, r *http.Request) error {
	filter, err := bodyOf[resources.AssistantFilter](r)
	if err != nil {
		return err
	}
	count, err := s.options.Assistants.Count(r.Context(), callerOf(r), filter)
	return reply(w, jsonx.Encode(count), err)
}

func (s *Server) getAssistant(w http.ResponseWriter, r *http.Request) error {
	assistant, err := s.options.Assistants.Get(r.Context(), callerOf(r), pathText(r, "assistant_id"))
	return reply(w, assistant.Object().JSON(), err)
}

func (s *Server) patchAssistant(w http.ResponseWriter, r *http.Request) error {
	patch, err := bodyOf[resources.AssistantPatch](r)
	if err != nil {
		return err
	}
	assistant, err := s.options.Assistants.Update(r.Context(), callerOf(r), pathText(r, "assistant_id"), patch)
	return reply(w, assistant.Object().JSON(), err)
}

func (s *Server) deleteAssistant(w http.ResponseWriter, r *http.Request) error {
	query, err := queryOf[struct {
		DeleteThreads bool `json:"delete_threads"`
	}](r)
	if err != nil {
		return err
	}
	return replyEmpty(w, s.options.Runner.DeleteAssistant(r.Context(), callerOf(r), pathText(r, "assistant_id"), query.DeleteThreads))
}

func (s *Server) describe(w http.ResponseWriter, r *http.Request, op string, args map[string]any) error {
	assistant, err := s.options.Assistants.Get(r.Context(), callerOf(r), pathText(r, "assistant_id"))
	if err != nil {
		return err
	}
	description, err := s.options.Runner.Describe(r.Context(), assistant, op, args)
	return reply(w, description, err)
}

func (s *Server) drawGraph(w http.ResponseWriter, r *http.Request) error {
	var xray any
	switch text := strings.ToLower(r.URL.Query().Get("xray")); text {
	case "", "false", "true":
		xray = text == "true"
	default:
		depth, err := strconv.Atoi(text)
		if err != nil || depth < 0 {
			return fault.New(fault.Invalid, "xray: expected true, false or a depth, got %.60q", text)
		}
		xray = depth
	}
	return s.describe(w, r, "draw", map[string]any{"xray": xray})
}

func (s *Server) getSchemas(w http.ResponseWriter, r *http.Request) error {
	return s.describe(w, r, "schemas", map[string]any{})
}

func (s *Server) getSubgraphs(w http.ResponseWriter, r *http.Request) error {
	query, err := queryOf[struct {
		Recurse bool `json:"recurse"`
	}](r)
	if err != nil {
		return err
	}
	return s.describe(w, r, "subgraphs", map[string]any{"namespace": pathText(r, "namespace"), "recurse": query.Recurse})
}

func (s *Server) listVersions(w http.ResponseWriter, r *http.Request) error {
	search, err := bodyOf[resources.VersionSearch](r)
	if err != nil {
		return err
	}
	found, err := s.options.Assistants.Versions(r.Context(), callerOf(r), pathText(r, "assistant_id"), search)
	return reply(w, list(found, nil), err)
}

type versionChoice struct {
	Version int `json:"version" validate:"required" minimum:"1" maximum:"2147483647"`
}

func (s *Server) setLatestVersion(w http.ResponseWriter, r *http.Request) error {
	read := bodyOf[versionChoice]
	if r.URL.Query().Has("version") {
		read = queryOf[versionChoice]
	}
	choice, err := read(r)
	if err != nil {
		return err
	}
	assistant, err := s.options.Assistants.SetLatest(r.Context(), callerOf(r), pathText(r, "assistant_id"), choice.Version)
	return reply(w, assistant.Object().JSON(), err)
}
