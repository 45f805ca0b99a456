package api

import (
	"encoding/json"
	"net/http"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// @Summary Put a checkpoint under an id
// @ID putCheckpoint
// @Tags Checkpoints
// @Param body body resources.NewCheckpoint true "body"
// @x-example {"parent_checkpoint_id": null, "values": {"step": 1}}
// @Success 200 {object} resources.PlainCheckpoint "The checkpoint"
// @Failure 400 "The thread belongs to a graph"
// @Failure 409 "The parent is not the newest checkpoint, or the id has other content"
// @Router /threads/{thread_id}/checkpoints/{checkpoint_id} [put]

// @Summary Add a checkpoint
// @ID createCheckpoint
// @Tags Checkpoints
// @Param body body resources.NewCheckpoint true "body"
// @x-example {"parent_checkpoint_id": null, "values": {"step": 1}}
// @Success 200 {object} resources.PlainCheckpoint "The checkpoint"
// @Failure 400 "The thread belongs to a graph"
// @Failure 409 "The parent is not the newest checkpoint, or the id has other content"
// @Router /threads/{thread_id}/checkpoints [post]
func (s *Server) putCheckpoint(w http.ResponseWriter, r *http.Request) error {
	thread, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	body, err := httpx.Body[resources.NewCheckpoint](r)
	if err != nil {
		return err
	}
	if id := httpx.PathText(r, "checkpoint_id"); id != "" {
		if body.ID != nil && *body.ID != id {
			return fault.New(fault.Invalid, "checkpoint_id: the path says %.60q and the body %.60q", id, *body.ID)
		}
		body.ID = &id
		if err := body.Check(); err != nil {
			return fault.New(fault.Invalid, "%w", err)
		}
	}
	stored, err := s.options.States.PutCheckpoint(r.Context(), callerOf(r), thread, body)
	return httpx.Reply(w, jsonx.Encode(stored), err)
}

// @Summary Get a checkpoint
// @ID getCheckpoint
// @Tags Checkpoints
// @Success 200 {object} resources.PlainCheckpoint "The checkpoint"
// @Router /threads/{thread_id}/checkpoints/{checkpoint_id} [get]
func (s *Server) getCheckpoint(w http.ResponseWriter, r *http.Request) error {
	thread, err := s.pathThread(r)
	if err != nil {
		return err
	}
	found, err := s.options.States.Checkpoint(r.Context(), thread, httpx.PathText(r, "checkpoint_id"))
	return httpx.Reply(w, jsonx.Encode(found), err)
}

type checkpointsQuery struct {
	Limit int `json:"limit" default:"10" minimum:"1" maximum:"1000"`
	// Before is the id of the previous page's last checkpoint.
	Before string `json:"before"`
}

// @Summary List a thread's checkpoints
// @ID listCheckpoints
// @Tags Checkpoints
// @Param query query checkpointsQuery false "query"
// @Success 200 {array} resources.PlainCheckpoint "The checkpoints, newest first"
// @Router /threads/{thread_id}/checkpoints [get]
func (s *Server) listCheckpoints(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[checkpointsQuery](r)
	if err != nil {
		return err
	}
	thread, err := s.pathThread(r)
	if err != nil {
		return err
	}
	found := s.options.States.Checkpoints(r.Context(), thread, query.Before, query.Limit)
	return httpx.ReplyList(w, r, found, func(checkpoint resources.PlainCheckpoint) json.RawMessage { return jsonx.Encode(checkpoint) })
}
