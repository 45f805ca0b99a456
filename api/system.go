package api

import (
	"context"
	"net/http"
	"time"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

func (s *Server) systemRoutes(on routes) {
	on(http.MethodGet, "/", s.health)
	on(http.MethodGet, "/ok", s.health)
	on(http.MethodHead, "/ok", s.health)
	on(http.MethodGet, "/ready", s.ready, forAnyone)
	on(http.MethodGet, "/metrics", s.scrape, forAdmins)
	on(http.MethodGet, "/info", s.info)
}

func (s *Server) health(w http.ResponseWriter, r *http.Request) error {
	query, err := queryOf[struct {
		CheckDB bool `json:"check_db"`
	}](r)
	if err != nil {
		return err
	}
	if s.options.Runner.Draining() {
		writeDetail(w, http.StatusServiceUnavailable, "the server is shutting down")
		return nil
	}
	if query.CheckDB && !s.disables("/info") {
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		if err := s.options.DB.Ping(ctx); err != nil {
			return fault.New(fault.Unavailable, "the database cannot be reached")
		}
	}
	return reply(w, jsonx.Encode(map[string]bool{"ok": true}), nil)
}

func (s *Server) info(w http.ResponseWriter, _ *http.Request) error {
	return reply(w, jsonx.Encode(map[string]any{
		"version": s.options.Version, "langgraph_py_version": s.options.Workers.Loaded().Library,
		"langgraph_js_version": s.options.Workers.Loaded().JSLibrary,
		"flags": map[string]bool{
			"assistants": true, "crons": true, "langsmith": s.options.Tracing, "stream_lifecycle": true, "stream_namespaces": true,
		},
		"checkpointer": s.options.Runner.Checkpointer(),
		"metadata":     map[string]string{"server": "cairn"},
	}), nil)
}
