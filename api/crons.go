package api

import (
	"encoding/json"
	"net/http"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// cronResponse is a schedule with the run that it starts.
type cronResponse struct {
	ID          uuid.UUID `json:"cron_id"`
	AssistantID uuid.UUID `json:"assistant_id"`
	// Null if each run gets a new thread.
	ThreadID *uuid.UUID `json:"thread_id"`
	// Who made it. It is empty without auth.
	UserID         string           `json:"user_id" example:"ada"`
	Schedule       string           `json:"schedule" example:"30 7 * * mon-fri"`
	Timezone       *string          `json:"timezone" example:"Europe/Paris"`
	EndTime        *jsonx.Timestamp `json:"end_time"`
	Enabled        bool             `json:"enabled"`
	OnRunCompleted *string          `json:"on_run_completed" enums:"delete,keep"`
	// The request of each run.
	Payload     jsonx.Encoded[jsonx.Object] `json:"payload" example:"{\"input\": {\"messages\": [\"Write the morning report\"]}}"`
	Metadata    jsonx.Object                `json:"metadata" example:"{}"`
	NextRunDate *jsonx.Timestamp            `json:"next_run_date"`
	LastRunDate *jsonx.Timestamp            `json:"last_run_date"`
	LastSkip    *cronSkip                   `json:"last_skip"`
	CreatedAt   jsonx.Timestamp             `json:"created_at"`
	UpdatedAt   jsonx.Timestamp             `json:"updated_at"`
	// The database's clock.
	Now jsonx.Timestamp `json:"now"`
}

// cronSkip is a tick that started no run.
type cronSkip struct {
	ScheduledAt jsonx.Timestamp `json:"scheduled_at"`
	Reason      string          `json:"reason"`
}

func presentCron(c crons.Cron) cronResponse {
	response := cronResponse{
		ID: c.ID, AssistantID: c.AssistantID, ThreadID: c.ThreadID, UserID: c.UserID,
		Schedule: c.Schedule, Timezone: jsonx.NilIfEmpty(c.Timezone), EndTime: (*jsonx.Timestamp)(c.EndTime),
		Enabled: c.Enabled, OnRunCompleted: jsonx.NilIfEmpty(c.OnRunCompleted), Payload: payloadOf(c), Metadata: c.Metadata,
		NextRunDate: (*jsonx.Timestamp)(c.NextRunDate), LastRunDate: (*jsonx.Timestamp)(c.LastRunDate),
		CreatedAt: jsonx.Timestamp(c.CreatedAt), UpdatedAt: jsonx.Timestamp(c.UpdatedAt), Now: jsonx.Timestamp(c.Now),
	}
	if c.LastSkipDate != nil {
		response.LastSkip = &cronSkip{ScheduledAt: jsonx.Timestamp(*c.LastSkipDate), Reason: c.LastSkipReason}
	}
	return response
}

// payloadOf is the request of each run. As on the official server, it repeats the cron's id and the schedule's fields that are set.
func payloadOf(c crons.Cron) json.RawMessage {
	payload := jsonx.Members(c.RunBody())
	payload["config"] = engines.WithConfigurable(jsonx.AsObject(payload["config"]), jsonx.Object{"cron_id": jsonx.Encode(c.ID)}).JSON()
	payload["schedule"] = jsonx.Encode(c.Schedule)
	if c.Timezone != "" {
		payload["timezone"] = jsonx.Encode(c.Timezone)
	}
	if c.EndTime != nil {
		payload["end_time"] = jsonx.Time(*c.EndTime)
	}
	if !c.Enabled {
		payload["enabled"] = jsonx.Encode(false)
	}
	return payload.JSON()
}

// newCron documents a crons.Request that creates a cron, and so needs a schedule.
type newCron struct {
	crons.Request
	// A cron expression, or a descriptor such as `@daily` or `@every 6h`.
	Schedule string `json:"schedule" validate:"required"`
}

// @Summary Create a cron on a thread
// @ID createThreadCron
// @Tags Crons
// @Param body body newCron true "body"
// @x-example {"assistant_id": "agent", "schedule": "30 7 * * mon-fri", "timezone": "Europe/Paris", "input": {"messages": ["Any news?"]}}
// @Success 200 {object} cronResponse "The cron"
// @Router /threads/{thread_id}/runs/crons [post]

// @Summary Create a cron whose runs each get a new thread
// @ID createCron
// @Tags Crons
// @Param body body newCron true "body"
// @x-example {"assistant_id": "agent", "schedule": "30 7 * * mon-fri", "timezone": "Europe/Paris", "input": {"messages": ["Any news?"]}}
// @Success 200 {object} cronResponse "The cron"
// @Failure 404 "There is no such assistant"
// @Router /runs/crons [post]
func (s *Server) createCron(w http.ResponseWriter, r *http.Request) error {
	thread, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	raw, err := httpx.ReadBody(r)
	if err != nil {
		return err
	}
	request, err := access.Parse(raw, func(body json.RawMessage) (crons.Request, error) {
		if thread == uuid.Nil && !jsonx.IsNull(jsonx.AsObject(body)["thread_id"]) {
			return crons.Request{}, fault.New(fault.Invalid, "thread_id: this route makes a stateless cron; use POST /threads/{thread_id}/runs/crons")
		}
		return crons.ParseRequest(body)
	})
	if err != nil {
		return err
	}
	caller, err := s.access.CreateCron(r.Context(), callerOf(r), thread, request)
	if err != nil {
		return err
	}
	if err := s.options.Runs.Check(r.Context(), caller, thread, request.Value.RunRequest); err != nil {
		return err
	}
	cron, err := s.options.Crons.Create(r.Context(), caller, thread, request.Value)
	return httpx.Reply(w, jsonx.Marshal(presentCron(cron)), err)
}

// @Summary Search crons
// @ID searchCrons
// @Tags Crons
// @Param body body crons.Search false "body"
// @x-example {"enabled": true, "sort_by": "next_run_date", "sort_order": "asc"}
// @Success 200 {array} cronResponse "A page of crons"
// @x-sets ["X-Pagination-Next", "X-Pagination-Total"]
// @Router /runs/crons/search [post]
func (s *Server) searchCrons(w http.ResponseWriter, r *http.Request) error {
	search, caller, err := authorizedSearch[crons.Search](r, auth.CronsSearch)
	if err != nil {
		return err
	}
	found, err := s.options.Crons.Search(r.Context(), caller, search)
	if err != nil {
		return err
	}
	httpx.SetPagination(w, search.Page, found.Count, found.More)
	return httpx.ReplyList(w, r, found.All, selecting(presentCron, search.Select))
}

// @Summary Count crons
// @ID countCrons
// @Tags Crons
// @Param body body crons.Filter false "body"
// @x-example {"enabled": true}
// @Success 200 {integer} integer "How many match"
// @Router /runs/crons/count [post]
func (s *Server) countCrons(w http.ResponseWriter, r *http.Request) error {
	filter, caller, err := authorizedSearch[crons.Filter](r, auth.CronsSearch)
	if err != nil {
		return err
	}
	count, err := s.options.Crons.Count(r.Context(), caller, filter)
	return httpx.Reply(w, jsonx.Encode(count), err)
}

// @Summary Get a cron
// @ID getCron
// @Tags Crons
// @Success 200 {object} cronResponse "The cron"
// @Router /runs/crons/{cron_id} [get]
func (s *Server) getCron(w http.ResponseWriter, r *http.Request) error {
	id, err := httpx.PathUUID(r, "cron_id")
	if err != nil {
		return err
	}
	cron, err := s.options.Crons.Get(r.Context(), callerOf(r), id)
	return httpx.Reply(w, jsonx.Marshal(presentCron(cron)), err)
}

// cronPatch documents a crons.Request that changes a cron, and so needs no field.
type cronPatch struct {
	crons.Request
	AssistantID string `json:"assistant_id"`
}

// @Summary Update a cron
// @Description Changes only the fields that are given, whatever their defaults.
// @ID updateCron
// @Tags Crons
// @Param body body cronPatch true "body"
// @x-example {"enabled": false}
// @Success 200 {object} cronResponse "The cron"
// @Router /runs/crons/{cron_id} [patch]
func (s *Server) patchCron(w http.ResponseWriter, r *http.Request) error {
	id, err := httpx.PathUUID(r, "cron_id")
	if err != nil {
		return err
	}
	body, err := httpx.ReadBody(r)
	if err != nil {
		return err
	}
	change, err := s.access.PatchCron(r.Context(), callerOf(r), id, body)
	if err != nil {
		return err
	}
	if err := s.options.Runs.Check(r.Context(), change.Caller, change.Cron.Thread(), change.Patch.RunRequest); err != nil {
		return err
	}
	cron, err := s.options.Crons.Update(r.Context(), change.Caller, id, change.Patch)
	return httpx.Reply(w, jsonx.Marshal(presentCron(cron)), err)
}

// @Summary Delete a cron
// @Description Runs that it has started go on.
// @ID deleteCron
// @Tags Crons
// @Success 204 "It is deleted"
// @Router /runs/crons/{cron_id} [delete]
func (s *Server) deleteCron(w http.ResponseWriter, r *http.Request) error {
	id, err := httpx.PathUUID(r, "cron_id")
	if err != nil {
		return err
	}
	return httpx.ReplyEmpty(w, s.options.Crons.Delete(r.Context(), callerOf(r), id))
}
