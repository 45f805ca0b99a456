package api

import (
	"encoding/json"
	"net/http"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

type statsReply struct {
	resources.Stats
	// Workers are this replica's, and null unless the caller is an admin.
	Workers []workers.Status `json:"workers" nullable:"true"`
}

// @Summary Count runs over time, the queue and threads
// @ID getStats
// @Tags Insights
// @Param query query resources.StatsQuery false "query"
// @Success 200 {object} statsReply "The figures"
// @Router /stats [get]
func (s *Server) getStats(w http.ResponseWriter, r *http.Request) error {
	caller, err := access.Stats(r.Context(), callerOf(r))
	if err != nil {
		return err
	}
	query, err := httpx.Query[resources.StatsQuery](r)
	if err != nil {
		return err
	}
	var stats statsReply
	if caller.IsAdmin() {
		stats.Workers = s.options.Workers.Status()
	}
	stats.Stats, err = s.options.Runs.Stats(r.Context(), caller, query)
	return httpx.Reply(w, jsonx.Encode(stats), err)
}

// @Summary Measure the checkpoints of the threads updated last
// @ID getStorageStats
// @Tags Insights
// @Param query query resources.StorageQuery false "query"
// @Success 200 {object} resources.StorageStats "The sizes"
// @Failure 501 "The project has its own checkpointer"
// @Router /stats/storage [get]
func (s *Server) getStorageStats(w http.ResponseWriter, r *http.Request) error {
	caller, err := access.Stats(r.Context(), callerOf(r))
	if err != nil {
		return err
	}
	query, err := httpx.Query[resources.StorageQuery](r)
	if err != nil {
		return err
	}
	stats, err := s.options.Threads.StorageStats(r.Context(), caller, query)
	return httpx.Reply(w, jsonx.Encode(stats), err)
}

// @Summary Search the runs of all threads
// @ID searchRuns
// @Tags Insights
// @Param body body resources.RunReportSearch false "body"
// @x-example {"status": "error", "limit": 20}
// @Success 200 {array} resources.RunReport "A page of runs, newest first"
// @x-sets ["X-Pagination-Next", "X-Pagination-Total"]
// @Router /runs/search [post]
func (s *Server) searchRuns(w http.ResponseWriter, r *http.Request) error {
	search, err := httpx.Body[resources.RunReportSearch](r)
	if err != nil {
		return err
	}
	caller, err := access.SearchRuns(r.Context(), callerOf(r), &search)
	if err != nil {
		return err
	}
	found, err := s.options.Runs.Reports(r.Context(), caller, search)
	if err != nil {
		return err
	}
	httpx.SetPagination(w, search.Page, found.Count, found.More)
	readable := access.OnlyReadable(r.Context(), s.access, caller, found.All, func(report resources.RunReport) uuid.UUID { return report.ThreadID })
	return httpx.ReplyList(w, r, readable, func(report resources.RunReport) json.RawMessage { return jsonx.Encode(presentReport(r, report)) })
}

// @Summary List a schedule's next ticks
// @ID previewSchedule
// @Tags Crons
// @Param body body crons.PreviewRequest true "body"
// @x-example {"schedule": "30 9 * * mon-fri", "timezone": "Europe/Paris"}
// @Success 200 {object} crons.Preview "The ticks"
// @Router /runs/crons/preview [post]
func (s *Server) previewSchedule(w http.ResponseWriter, r *http.Request) error {
	request, err := httpx.Body[crons.PreviewRequest](r)
	if err != nil {
		return err
	}
	preview, err := request.Preview()
	return httpx.Reply(w, jsonx.Encode(preview), err)
}

// @Summary List a thread's checkpoints without their state
// @ID getTimeline
// @Tags Insights
// @Param query query checkpoints.TimelineQuery false "query"
// @Success 200 {array} checkpoints.Outline "Checkpoints of all forks, newest first"
// @Router /threads/{thread_id}/timeline [get]
func (s *Server) getTimeline(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[checkpoints.TimelineQuery](r)
	if err != nil {
		return err
	}
	thread, err := s.pathThread(r)
	if err != nil {
		return err
	}
	outlines, err := s.options.States.Timeline(r.Context(), thread, query)
	return httpx.Reply(w, jsonx.Encode(outlines), err)
}
