package api

import (
	"net/http"
	"strings"

	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/runner"
)

func (s *Server) threadRoutes(on routes) {
	on(http.MethodPost, "/threads", s.createThread)
	on(http.MethodPost, "/threads/search", s.searchThreads)
	on(http.MethodPost, "/threads/count", s.countThreads)
	on(http.MethodPost, "/threads/prune", s.pruneThreads)
	on(http.MethodGet, "/threads/{thread_id}", s.getThread)
	on(http.MethodPatch, "/threads/{thread_id}", s.patchThread)
	on(http.MethodDelete, "/threads/{thread_id}", s.deleteThread)
	on(http.MethodPost, "/threads/{thread_id}/copy", s.copyThread)
	on(http.MethodGet, "/threads/{thread_id}/storage", s.threadStorage)
	on(http.MethodGet, "/threads/{thread_id}/stream", s.streamThread)
}

type threadCreation struct {
	resources.NewThread
	Supersteps []struct {
		Updates []runner.Update `json:"updates" validate:"required" minItems:"1"`
	} `json:"supersteps"`
}

func (s *Server) createThread(w http.ResponseWriter, r *http.Request) error {
	raw, err := readBody(r)
	if err != nil {
		return err
	}
	var body threadCreation
	if err := decode.JSON(raw, &body); err != nil {
		return err
	}
	body.Once = idempotencyOf(r, "threads", raw)
	supersteps := make([][]runner.Update, len(body.Supersteps))
	for i, superstep := range body.Supersteps {
		supersteps[i] = superstep.Updates
	}
	caller, err := callerForNewThread(r, &body.NewThread)
	if err != nil {
		return err
	}
	thread, err := s.options.Runner.CreateThread(r.Context(), caller, body.NewThread, supersteps)
	if err != nil {
		return err
	}
	return s.replyThread(w, r, thread)
}

func (s *Server) replyThread(w http.ResponseWriter, r *http.Request, thread resources.Thread) error {
	object, err := s.options.Runner.Thread(r.Context(), thread)
	return reply(w, object.JSON(), err)
}

func (s *Server) searchThreads(w http.ResponseWriter, r *http.Request) error {
	search, err := bodyOf[resources.ThreadSearch](r)
	if err != nil {
		return err
	}
	found, more, err := s.options.Threads.Search(r.Context(), callerOf(r), search)
	if err != nil {
		return err
	}
	setPagination(w, search.Page, len(found), more)
	return reply(w, jsonx.Array(found), nil)
}

func (s *Server) countThreads(w http.ResponseWriter, r *http.Request) error {
	filter, err := bodyOf[resources.ThreadFilter](r)
	if err != nil {
		return err
	}
	count, err := s.options.Threads.Count(r.Context(), callerOf(r), filter)
	return reply(w, jsonx.Encode(count), err)
}

type threadQuery struct {
	Include []string `json:"include" enums:"ttl"`
}

func (s *Server) getThread(w http.ResponseWriter, r *http.Request) error {
	query, err := queryOf[threadQuery](r)
	if err != nil {
		return err
	}
	thread, err := s.pathThread(r)
	if err != nil {
		return err
	}
	object, err := s.options.Runner.Thread(r.Context(), thread)
	if err != nil || len(query.Include) == 0 {
		return reply(w, object.JSON(), err)
	}
	expiry, err := s.options.Threads.Expiry(r.Context(), thread)
	object["ttl"] = expiry.JSON()
	return reply(w, object.JSON(), err)
}

func (s *Server) patchThread(w http.ResponseWriter, r *http.Request) error {
	id, err := pathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	patch, err := bodyOf[resources.ThreadPatch](r)
	if err != nil {
		return err
	}
	thread, err := s.options.Threads.Update(r.Context(), callerOf(r), id, patch)
	if err != nil || strings.Contains(r.Header.Get("Prefer"), "return=minimal") {
		return replyEmpty(w, err)
	}
	return s.replyThread(w, r, thread)
}

func (s *Server) deleteThread(w http.ResponseWriter, r *http.Request) error {
	id, err := pathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	return replyEmpty(w, s.options.Runner.DeleteThread(r.Context(), callerOf(r), id))
}
