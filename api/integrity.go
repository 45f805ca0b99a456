package api

import (
	"cmp"
	"net/http"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

type verifyRequest struct {
	// Load also has the thread's graph read the head.
	Load bool `json:"load"`
}

// @Summary Check what a thread stores against its hashes
// @ID verifyThread
// @Tags Maintenance
// @Param query query verifyRequest false "query"
// @Param body body verifyRequest false "body"
// @x-example {"load": true}
// @Success 200 {object} integrity.Verification "The findings, also if there is damage"
// @Router /threads/{thread_id}/verify [post]
func (s *Server) verifyThread(w http.ResponseWriter, r *http.Request) error {
	id, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	body, err := httpx.Body[verifyRequest](r)
	if err != nil {
		return err
	}
	query, err := httpx.Query[verifyRequest](r)
	if err != nil {
		return err
	}
	found, err := s.options.Integrity.Verify(r.Context(), callerOf(r), id, body.Load || query.Load)
	return httpx.Reply(w, jsonx.Encode(found), err)
}

type restoreRequest struct {
	// CheckpointID is left out for the newest intact checkpoint.
	CheckpointID *string `json:"checkpoint_id"`
}

// readRestore is strict, because a checkpoint that is named in some other way would restore a different one.
func readRestore(r *http.Request) (checkpointID string, err error) {
	fields, err := httpx.Body[jsonx.Object](r)
	if err != nil {
		return "", err
	}
	for name := range fields {
		if name != "checkpoint_id" {
			return "", fault.New(fault.Invalid, "%.60s: this route takes only checkpoint_id", name)
		}
	}
	if r.URL.Query().Has("checkpoint_id") {
		return "", fault.New(fault.Invalid, "checkpoint_id: it belongs in the body")
	}
	var body restoreRequest
	if err := decode.JSON(fields.JSON(), &body); err != nil {
		return "", err
	}
	if body.CheckpointID != nil && *body.CheckpointID == "" {
		return "", fault.New(fault.Invalid, "checkpoint_id: it is empty; leave it out for the newest intact checkpoint")
	}
	return *cmp.Or(body.CheckpointID, new("")), nil
}

// @Summary Make an earlier checkpoint a thread's head
// @Description It also sets damaged records aside, even if the head is intact. Unlike other routes, it refuses unknown fields.
// @ID restoreThread
// @Tags Maintenance
// @Param body body restoreRequest false "body"
// @x-example {}
// @Success 200 {object} integrity.Restoration "What was done"
// @Failure 409 "A run is pending or running on the thread"
// @Router /threads/{thread_id}/restore [post]
func (s *Server) restoreThread(w http.ResponseWriter, r *http.Request) error {
	id, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	checkpointID, err := readRestore(r)
	if err != nil {
		return err
	}
	restoration, err := s.options.Integrity.Restore(r.Context(), callerOf(r), id, checkpointID)
	return httpx.Reply(w, jsonx.Encode(restoration), err)
}
