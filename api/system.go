package api

import (
	"context"
	"net/http"
	"time"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// @Summary Check that the server is up, as /ok does
// @ID getRoot
// @Tags System
// @Param check_db query bool false "Also reaches the database."
// @Success 200 {object} shapes.Health "It is up"
// @Failure 503 {object} shapes.Error "The server is shutting down, or the database cannot be reached"
// @x-public true
// @Router / [get]

// @Summary Check that the server is up, without a body
// @ID probeHealth
// @Tags System
// @Param check_db query bool false "Also reaches the database."
// @Success 200 "It is up"
// @Failure 503 {object} shapes.Error "The server is shutting down, or the database cannot be reached"
// @x-public true
// @Router /ok [head]

// @Summary Check that the server is up
// @ID getHealth
// @Tags System
// @Param check_db query bool false "Also reaches the database."
// @Success 200 {object} shapes.Health "It is up"
// @Failure 503 {object} shapes.Error "The server is shutting down, or the database cannot be reached"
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
	return httpx.Reply(w, jsonx.Encode(map[string]bool{"ok": true}), nil)
}

// @Summary Get versions and capabilities
// @ID getInfo
// @Tags System
// @Success 200 {object} shapes.Info "What the server is"
// @x-public true
// @Router /info [get]
func (s *Server) info(w http.ResponseWriter, _ *http.Request) error {
	return httpx.Reply(w, jsonx.Encode(map[string]any{
		"version": s.options.Version, "langgraph_py_version": s.options.Workers.Loaded().Library,
		"langgraph_js_version": s.options.Workers.Loaded().JSLibrary,
		"flags": map[string]bool{
			"assistants": true, "crons": true, "langsmith": s.options.Tracing, "stream_lifecycle": true, "stream_namespaces": true,
		},
		"checkpointer": s.options.Checkpointer(),
		"metadata":     map[string]string{"server": "cairn"},
		"host":         map[string]any{"kind": "self-hosted", "project_id": nil, "revision_id": nil, "host_revision_id": nil, "tenant_id": nil},
	}), nil)
}
