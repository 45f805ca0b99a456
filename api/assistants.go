package api

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// assistantResponse is an assistant at one of its versions.
type assistantResponse struct {
	ID          uuid.UUID `json:"assistant_id"`
	GraphID     string    `json:"graph_id" example:"agent"`
	Version     int       `json:"version" example:"1"`
	Name        string    `json:"name" example:"Support"`
	Description *string   `json:"description" example:"Answers shoppers"`
	// The library's config, such as `recursion_limit`, `tags` and `configurable`.
	Config jsonx.Object `json:"config" example:"{\"configurable\": {\"tone\": \"warm\"}}"`
	// What nodes get as `runtime.context`.
	Context   jsonx.Object    `json:"context" example:"{\"tone\": \"warm\"}"`
	Metadata  jsonx.Object    `json:"metadata" example:"{\"team\": \"shop\"}"`
	CreatedAt jsonx.Timestamp `json:"created_at"`
	UpdatedAt jsonx.Timestamp `json:"updated_at"`
}

func presentAssistant(a resources.Assistant) assistantResponse {
	config, context := a.Mirrored()
	return assistantResponse{
		ID: a.ID, GraphID: a.GraphID, Version: a.Version, Name: a.Name, Description: a.Description,
		Config: config, Context: context, Metadata: a.Metadata,
		CreatedAt: jsonx.Timestamp(a.CreatedAt), UpdatedAt: jsonx.Timestamp(a.UpdatedAt),
	}
}

// @Summary Create an assistant
// @ID createAssistant
// @Tags Assistants
// @Param body body resources.NewAssistant true "body"
// @x-example {"graph_id": "agent", "name": "Support", "context": {"tone": "warm"}}
// @Success 200 {object} assistantResponse "The assistant"
// @Failure 404 "There is no such graph"
// @Failure 409 "The id is taken, and `if_exists` is `raise`"
// @Router /assistants [post]
func (s *Server) createAssistant(w http.ResponseWriter, r *http.Request) error {
	body, err := bodyToAuthorize[resources.NewAssistant](r)
	if err != nil {
		return err
	}
	caller, err := access.CreateAssistant(r.Context(), callerOf(r), body)
	if err != nil {
		return err
	}
	assistant, err := s.options.Assistants.Create(r.Context(), caller, body.Value)
	return httpx.Reply(w, jsonx.Marshal(presentAssistant(assistant)), err)
}

// @Summary Search assistants
// @ID searchAssistants
// @Tags Assistants
// @Param body body resources.AssistantSearch false "body"
// @x-example {"limit": 10}
// @Success 200 {array} assistantResponse "A page of assistants"
// @x-sets ["X-Pagination-Next", "X-Pagination-Total"]
// @Router /assistants/search [post]
func (s *Server) searchAssistants(w http.ResponseWriter, r *http.Request) error {
	search, caller, err := authorizedSearch[resources.AssistantSearch](r, auth.AssistantsSearch)
	if err != nil {
		return err
	}
	found, err := s.options.Assistants.List(r.Context(), caller, search)
	if err != nil {
		return err
	}
	httpx.SetPagination(w, search.Page, found.Count, found.More)
	return httpx.ReplyList(w, r, found.All, selecting(presentAssistant, search.Select))
}

// @Summary Count assistants
// @ID countAssistants
// @Tags Assistants
// @Param body body resources.AssistantFilter false "body"
// @x-example {"graph_id": "agent"}
// @Success 200 {integer} integer "How many match"
// @Router /assistants/count [post]
func (s *Server) countAssistants(w http.ResponseWriter, r *http.Request) error {
	filter, caller, err := authorizedSearch[resources.AssistantFilter](r, auth.AssistantsSearch)
	if err != nil {
		return err
	}
	count, err := s.options.Assistants.Count(r.Context(), caller, filter)
	return httpx.Reply(w, jsonx.Encode(count), err)
}

// @Summary Get an assistant
// @ID getAssistant
// @Tags Assistants
// @Success 200 {object} assistantResponse "The assistant"
// @Router /assistants/{assistant_id} [get]
func (s *Server) getAssistant(w http.ResponseWriter, r *http.Request) error {
	assistant, err := s.options.Assistants.Get(r.Context(), callerOf(r), httpx.PathText(r, "assistant_id"))
	return httpx.Reply(w, jsonx.Marshal(presentAssistant(assistant)), err)
}

// @Summary Update an assistant
// @Description Makes a new version. `metadata` is merged by top-level key, and other fields are replaced.
// @ID updateAssistant
// @Tags Assistants
// @Param body body resources.AssistantPatch true "body"
// @x-example {"context": {"tone": "formal"}}
// @Success 200 {object} assistantResponse "The new version"
// @Router /assistants/{assistant_id} [patch]
func (s *Server) patchAssistant(w http.ResponseWriter, r *http.Request) error {
	patch, err := bodyToAuthorize[resources.AssistantPatch](r)
	if err != nil {
		return err
	}
	id := httpx.PathText(r, "assistant_id")
	caller, err := s.access.PatchAssistant(r.Context(), callerOf(r), id, patch)
	if err != nil {
		return err
	}
	assistant, err := s.options.Assistants.Update(r.Context(), caller, id, patch.Value)
	return httpx.Reply(w, jsonx.Marshal(presentAssistant(assistant)), err)
}

// @Summary Delete an assistant
// @Description Removes its versions and stops its runs.
// @ID deleteAssistant
// @Tags Assistants
// @Param delete_threads query bool false "Deletes its threads too."
// @Success 204 "It is deleted"
// @Router /assistants/{assistant_id} [delete]
func (s *Server) deleteAssistant(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[struct {
		DeleteThreads bool `json:"delete_threads"`
	}](r)
	if err != nil {
		return err
	}
	id := httpx.PathText(r, "assistant_id")
	caller, err := s.access.DeleteAssistant(r.Context(), callerOf(r), id, query.DeleteThreads)
	if err != nil {
		return err
	}
	return httpx.ReplyEmpty(w, s.options.Assistants.Delete(r.Context(), caller, id, query.DeleteThreads))
}

func (s *Server) describe(w http.ResponseWriter, r *http.Request, request engines.DescribeRequest) error {
	assistant, err := s.options.Assistants.Get(r.Context(), callerOf(r), httpx.PathText(r, "assistant_id"))
	if err != nil {
		return err
	}
	description, err := s.options.Assistants.Describe(r.Context(), assistant, request)
	return httpx.Reply(w, description.JSON, err)
}

// drawing is a graph as the library draws it. The engine encodes it, and the handler passes it on.
type drawing struct {
	Nodes []drawingNode `json:"nodes"`
	Edges []drawingEdge `json:"edges"`
}

// drawingNode is part of a drawing.
type drawingNode struct {
	ID       json.RawMessage `json:"id" types:"string,integer" example:"model"`
	Type     string          `json:"type,omitempty" example:"runnable"`
	Data     json.RawMessage `json:"data,omitempty" example:"{\"name\": \"model\"}"`
	Metadata jsonx.Object    `json:"metadata,omitempty" example:"{}"`
}

// drawingEdge is part of a drawing.
type drawingEdge struct {
	Source json.RawMessage `json:"source" types:"string,integer" example:"__start__"`
	Target json.RawMessage `json:"target" types:"string,integer" example:"model"`
	// The edge's label.
	Data        json.RawMessage `json:"data,omitempty"`
	Conditional bool            `json:"conditional,omitempty"`
}

// @Summary Draw an assistant's graph
// @ID getAssistantGraph
// @Tags Assistants
// @Param xray query string false "Draws subgraphs too: `true`, or a depth."
// @Success 200 {object} drawing "Nodes and edges"
// @Router /assistants/{assistant_id}/graph [get]
func (s *Server) drawGraph(w http.ResponseWriter, r *http.Request) error {
	request := engines.DescribeRequest{Aspect: engines.Drawing}
	switch text := strings.ToLower(r.URL.Query().Get("xray")); text {
	case "", "false":
	case "true":
		request.Depth = engines.AllLevels
	default:
		depth, err := strconv.Atoi(text)
		if err != nil || depth < 0 {
			return fault.New(fault.Invalid, "xray: expected true, false or a depth, got %.60q", text)
		}
		request.Depth = depth
	}
	return s.describe(w, r, request)
}

// subgraphSchemas are JSON Schemas. The engine encodes them, and the handler passes them on.
type subgraphSchemas struct {
	Input   *jsonx.Object `json:"input_schema" example:"{\"type\": \"object\"}"`
	Output  *jsonx.Object `json:"output_schema" example:"{\"type\": \"object\"}"`
	State   *jsonx.Object `json:"state_schema" example:"{\"type\": \"object\"}"`
	Context *jsonx.Object `json:"context_schema" example:"{\"type\": \"object\"}"`
	// The same as `context_schema`.
	Config *jsonx.Object `json:"config_schema" example:"{\"type\": \"object\"}"`
}

// graphSchemas are those of an assistant's own graph.
type graphSchemas struct {
	subgraphSchemas
	GraphID string `json:"graph_id" example:"agent"`
}

// @Summary Get the schemas of an assistant's graph
// @ID getAssistantSchemas
// @Tags Assistants
// @Success 200 {object} graphSchemas "JSON Schemas"
// @Router /assistants/{assistant_id}/schemas [get]
func (s *Server) getSchemas(w http.ResponseWriter, r *http.Request) error {
	return s.describe(w, r, engines.DescribeRequest{Aspect: engines.Schemas})
}

// @Summary Get the schemas of one subgraph
// @ID getAssistantSubgraph
// @Tags Assistants
// @Param namespace path string true "Names of nodes, joined by `|`."
// @Param recurse query bool false "Includes the subgraphs of subgraphs."
// @Success 200 {object} map[string]subgraphSchemas "JSON Schemas, by namespace"
// @Router /assistants/{assistant_id}/subgraphs/{namespace} [get]

// @Summary Get the schemas of an assistant's subgraphs
// @ID getAssistantSubgraphs
// @Tags Assistants
// @Param recurse query bool false "Includes the subgraphs of subgraphs."
// @Success 200 {object} map[string]subgraphSchemas "JSON Schemas, by namespace"
// @Router /assistants/{assistant_id}/subgraphs [get]
func (s *Server) getSubgraphs(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[struct {
		Recurse bool `json:"recurse"`
	}](r)
	if err != nil {
		return err
	}
	return s.describe(w, r, engines.DescribeRequest{Aspect: engines.SubgraphSchemas, Namespace: httpx.PathText(r, "namespace"), Recurse: query.Recurse})
}

// @Summary List an assistant's versions
// @ID listAssistantVersions
// @Tags Assistants
// @Param body body resources.VersionSearch false "body"
// @x-example {"limit": 10}
// @Success 200 {array} assistantResponse "The versions, highest first"
// @Router /assistants/{assistant_id}/versions [post]
func (s *Server) listVersions(w http.ResponseWriter, r *http.Request) error {
	search, err := httpx.Body[resources.VersionSearch](r)
	if err != nil {
		return err
	}
	found, err := s.options.Assistants.Versions(r.Context(), callerOf(r), httpx.PathText(r, "assistant_id"), search)
	if err != nil {
		return err
	}
	return httpx.ReplyList(w, r, found.All, selecting(presentAssistant, nil))
}

// @Summary Choose an assistant's current version
// @ID setAssistantVersion
// @Tags Assistants
// @Param version query int false "Stands in for the body." minimum(1) maximum(2147483647)
// @Param body body access.VersionChoice false "body"
// @x-example {"version": 1}
// @Success 200 {object} assistantResponse "The assistant at that version"
// @Router /assistants/{assistant_id}/latest [post]
func (s *Server) setLatestVersion(w http.ResponseWriter, r *http.Request) error {
	read := httpx.Body[access.VersionChoice]
	if r.URL.Query().Has("version") {
		read = httpx.Query[access.VersionChoice]
	}
	choice, err := read(r)
	if err != nil {
		return err
	}
	id := httpx.PathText(r, "assistant_id")
	caller, err := s.access.SetLatestVersion(r.Context(), callerOf(r), id, &choice)
	if err != nil {
		return err
	}
	assistant, err := s.options.Assistants.SetLatest(r.Context(), caller, id, choice.Version)
	return httpx.Reply(w, jsonx.Marshal(presentAssistant(assistant)), err)
}
