package api

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// healthResponse answers a probe.
type healthResponse struct {
	OK bool `json:"ok"`
}

// @Summary Check that the server is up, as /ok does
// @ID getRoot
// @Tags System
// @Param check_db query bool false "Also reaches the database."
// @Success 200 {object} healthResponse "It is up"
// @Failure 503 {object} httpx.ErrorResponse "The server is shutting down, or the database cannot be reached"
// @x-public true
// @Router / [get]

// @Summary Check that the server is up, without a body
// @ID probeHealth
// @Tags System
// @Param check_db query bool false "Also reaches the database."
// @Success 200 "It is up"
// @Failure 503 {object} httpx.ErrorResponse "The server is shutting down, or the database cannot be reached"
// @x-public true
// @Router /ok [head]

// @Summary Check that the server is up
// @ID getHealth
// @Tags System
// @Param check_db query bool false "Also reaches the database."
// @Success 200 {object} healthResponse "It is up"
// @Failure 503 {object} httpx.ErrorResponse "The server is shutting down, or the database cannot be reached"
// @x-public true
// @Router /ok [get]
func (s *Server) health(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[struct {
		CheckDB bool `json:"check_db"`
	}](r)
	if err != nil {
		return err
	}
	if s.options.Draining() {
		httpx.WriteDetail(w, http.StatusServiceUnavailable, "the server is shutting down")
		return nil
	}
	if query.CheckDB && !s.isOff(disableMeta) {
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		if err := s.options.DB.Ping(ctx); err != nil {
			return fault.New(fault.Unavailable, "%s", db.Explain(err))
		}
	}
	return httpx.Reply(w, jsonx.Encode(healthResponse{OK: true}), nil)
}

// infoResponse describes the server.
type infoResponse struct {
	Version string `json:"version"`
	// Empty if the project has no Python graph.
	PythonVersion string `json:"langgraph_py_version" example:"1.3.6"`
	// Empty if the project has no JavaScript graph.
	JSVersion string `json:"langgraph_js_version" example:""`
	// What clients may rely on.
	Flags        map[string]bool          `json:"flags" example:"{\"assistants\": true, \"crons\": true, \"langsmith\": false}"`
	Checkpointer checkpoints.Capabilities `json:"checkpointer"`
	Metadata     map[string]string        `json:"metadata" example:"{\"server\": \"cairn\"}"`
	// Its `kind` is `self-hosted`, and the ids of a LangSmith deployment are null.
	Host jsonx.Encoded[jsonx.Object] `json:"host" example:"{\"kind\": \"self-hosted\"}"`
}

// selfHosted has the fields by which clients tell a LangSmith deployment.
const selfHosted = `{"kind":"self-hosted","project_id":null,"revision_id":null,"host_revision_id":null,"tenant_id":null}`

// @Summary Get versions and capabilities
// @ID getInfo
// @Tags System
// @Success 200 {object} infoResponse "What the server is"
// @x-public true
// @Router /info [get]
func (s *Server) info(w http.ResponseWriter, _ *http.Request) error {
	loaded := s.options.Workers.Loaded()
	return httpx.Reply(w, jsonx.Encode(infoResponse{
		Version: s.options.Version, PythonVersion: loaded.Library, JSVersion: loaded.JSLibrary,
		Flags: map[string]bool{
			"assistants": true, "crons": true, "langsmith": s.options.Tracing, "mcp": !s.isOff(disableMCP),
			"stream_lifecycle": true, "stream_namespaces": true, "strict_resume": true,
		},
		Checkpointer: s.options.Checkpointer(),
		Metadata:     map[string]string{"server": "cairn"},
		Host:         json.RawMessage(selfHosted),
	}), nil)
}
