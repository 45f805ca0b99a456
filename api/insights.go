package api

import (
	"net/http"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/workers"
)

// insightRoutes are Cairn's own. They change nothing.
func (s *Server) insightRoutes(on routes) {
	on(http.MethodGet, "/stats", s.getStats, needs(auth.ThreadsSearch))
	on(http.MethodGet, "/stats/storage", s.getStorageStats, needs(auth.ThreadsSearch))
	on(http.MethodPost, "/runs/search", s.searchRuns, needs(auth.ThreadsSearch))
	on(http.MethodPost, "/runs/crons/preview", s.previewSchedule, forUsers)
	on(http.MethodGet, "/threads/{thread_id}/timeline", s.getTimeline, needs(auth.ThreadsRead))
}

type statsReply struct {
	resources.Stats
	// Workers are this replica's, and null unless the caller is an admin.
	Workers []workers.Status `json:"workers"`
}

func (s *Server) getStats(w http.ResponseWriter, r *http.Request) error {
	query, err := queryOf[resources.StatsQuery](r)
	if err != nil {
		return err
	}
	var stats statsReply
	if callerOf(r).IsAdmin() {
		stats.Workers = s.options.Workers.Status()
	}
	stats.Stats, err = s.options.Runs.Stats(r.Context(), callerOf(r), query)
	return reply(w, jsonx.Encode(stats), err)
}

func (s *Server) getStorageStats(w http.ResponseWriter, r *http.Request) error {
	query, err := queryOf[resources.StorageQuery](r)
	if err != nil {
		return err
	}
	stats, err := s.options.Threads.StorageStats(r.Context(), callerOf(r), query)
	return reply(w, jsonx.Encode(stats), err)
}

func (s *Server) searchRuns(w http.ResponseWriter, r *http.Request) error {
	search, err := bodyOf[resources.RunReportSearch](r)
	if err != nil {
		return err
	}
	found, more, err := s.options.Runs.Reports(r.Context(), callerOf(r), search)
	if err != nil {
		return err
	}
	// A traceback quotes the project's source.
	if !callerOf(r).IsAdmin() {
		for i := range found {
			found[i].Traceback = nil
		}
	}
	setPagination(w, search.Page, len(found), more)
	return reply(w, jsonx.Encode(found), nil)
}

func (s *Server) previewSchedule(w http.ResponseWriter, r *http.Request) error {
	request, err := bodyOf[crons.PreviewRequest](r)
	if err != nil {
		return err
	}
	preview, err := request.Preview()
	return reply(w, jsonx.Encode(preview), err)
}

func (s *Server) getTimeline(w http.ResponseWriter, r *http.Request) error {
	query, err := queryOf[checkpoints.TimelineQuery](r)
	if err != nil {
		return err
	}
	thread, err := s.pathThread(r)
	if err != nil {
		return err
	}
	outlines, err := s.options.Threads.Timeline(r.Context(), thread, query)
	return reply(w, jsonx.Encode(outlines), err)
}
