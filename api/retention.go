package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/maintenance/retention"
	"github.com/cairn-server/cairn/resources"
)

type pruneRequest struct {
	resources.Policy
	ThreadIDs []uuid.UUID `json:"thread_ids" validate:"required"`
}

// The SDKs can add to a request's query but not to its body, so Cairn's own fields may be in either.
type pruneQuery struct {
	Strategy string `json:"strategy" enums:"delete,keep_latest"`
	KeepLast int    `json:"keep_last" minimum:"1" maximum:"2147483647"`
}

// readPrune joins body and query before the strategy gets its default, which deletes.
func readPrune(r *http.Request) (body pruneRequest, err error) {
	fields, err := httpx.Body[jsonx.Object](r)
	if err != nil {
		return body, err
	}
	if !jsonx.IsNull(fields["dry_run"]) || r.URL.Query().Has("dry_run") {
		return body, fault.New(fault.Invalid, "dry_run: this route has no dry run; use `cairn prune --dry-run`")
	}
	query, err := httpx.Query[pruneQuery](r)
	if err != nil {
		return body, err
	}
	if query.Strategy != "" {
		if given := fields["strategy"]; !jsonx.IsNull(given) && fields.Text("strategy") != query.Strategy {
			return body, fault.New(fault.Invalid, "strategy: the query says %q and the body %.60s", query.Strategy, given)
		}
		fields["strategy"] = jsonx.Encode(query.Strategy)
	}
	err = decode.JSON(fields.JSON(), &body)
	body.KeepLast = max(body.KeepLast, query.KeepLast)
	return body, err
}

type pruneReply struct {
	PrunedCount   int         `json:"pruned_count"`
	BusyThreadIDs []uuid.UUID `json:"busy_thread_ids,omitempty"`
}

// @Summary Delete threads, or their old checkpoints
// @ID pruneThreads
// @Tags Maintenance
// @Param query query pruneQuery false "query"
// @Param body body pruneRequest true "body"
// @x-example {"thread_ids": ["3fa85f64-5717-4562-b3fc-2c963f66afa6"], "strategy": "keep_latest"}
// @Success 200 {object} pruneReply "What was done"
// @Router /threads/prune [post]
func (s *Server) pruneThreads(w http.ResponseWriter, r *http.Request) error {
	body, err := readPrune(r)
	if err != nil {
		return err
	}
	caller, err := access.PruneThreads(r.Context(), callerOf(r), body.ThreadIDs)
	if err != nil {
		return err
	}
	if err := body.Check(); err != nil {
		return fault.New(fault.Invalid, "%w", err)
	}
	if len(body.ThreadIDs) == 0 {
		return httpx.Reply(w, jsonx.Encode(pruneReply{}), nil)
	}
	selection := resources.Selection{Caller: caller, IDs: body.ThreadIDs}
	outcome, err := s.options.Retention.Prune(r.Context(), retention.Pruning{Selection: selection, Policy: body.Policy})
	if err == nil && len(outcome.Damaged) > 0 {
		err = fmt.Errorf("%d threads were pruned, and %d could not be: %w", outcome.Count, len(outcome.Damaged), errors.Join(outcome.Damaged...))
	}
	return httpx.Reply(w, jsonx.Encode(pruneReply{outcome.Count, outcome.Busy}), err)
}

type copyOptions struct {
	LatestOnly bool `json:"latest_only"`
}

// @Summary Copy a thread
// @ID copyThread
// @Tags Threads
// @Param query query copyOptions false "query"
// @Param body body copyOptions false "body"
// @x-example {"latest_only": false}
// @Success 200 {object} threadResponse "The copy"
// @Router /threads/{thread_id}/copy [post]
func (s *Server) copyThread(w http.ResponseWriter, r *http.Request) error {
	id, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	copied, err := s.access.CopyThread(r.Context(), callerOf(r), id)
	if err != nil {
		return err
	}
	body, err := httpx.Body[copyOptions](r)
	if err != nil {
		return err
	}
	query, err := httpx.Query[copyOptions](r)
	if err != nil {
		return err
	}
	thread, err := s.options.Threads.Copy(r.Context(), copied.Caller, id, resources.CopyRequest{Metadata: copied.Metadata, LatestOnly: body.LatestOnly || query.LatestOnly})
	if err == nil {
		err = s.setNewThreadTTL(r, thread, copied.TTL)
	}
	if err != nil {
		return err
	}
	return s.replyThread(w, r, thread)
}

// threadStorage is what a thread's checkpoints take.
type threadStorage struct {
	ThreadID    uuid.UUID     `json:"thread_id"`
	TotalBytes  int64         `json:"total_bytes"`
	Checkpoints storedRecords `json:"checkpoints"`
	Writes      storedRecords `json:"pending_writes"`
	Values      storedValues  `json:"channel_values"`
}

// storedRecords are those of one kind.
type storedRecords struct {
	Count int64 `json:"count"`
	Bytes int64 `json:"bytes"`
}

// storedValues are the channels' values.
type storedValues struct {
	storedRecords
	// What they would take whole and uncompressed.
	ContentBytes int64 `json:"content_bytes"`
}

// @Summary Get the bytes that a thread stores
// @ID getThreadStorage
// @Tags Maintenance
// @Success 200 {object} threadStorage "Counts and sizes"
// @Router /threads/{thread_id}/storage [get]
func (s *Server) threadStorage(w http.ResponseWriter, r *http.Request) error {
	thread, err := s.pathThread(r)
	if err != nil {
		return err
	}
	usage, err := s.options.Threads.Storage(r.Context(), thread)
	return httpx.Reply(w, jsonx.Encode(threadStorage{
		ThreadID:    thread.ID,
		TotalBytes:  usage.CheckpointBytes + usage.WriteBytes + usage.ValueBytes,
		Checkpoints: storedRecords{usage.Checkpoints, usage.CheckpointBytes},
		Writes:      storedRecords{usage.Writes, usage.WriteBytes},
		Values:      storedValues{storedRecords{usage.Values, usage.ValueBytes}, usage.ContentBytes},
	}), err)
}

// setNewThreadTTL gives a thread that was just copied or imported the TTL that threads.create set, if any.
// If that fails it removes the thread, whose id the client would never learn.
func (s *Server) setNewThreadTTL(r *http.Request, thread execution.Thread, ttl *resources.TTLRequest) error {
	if ttl == nil {
		return nil
	}
	ctx := context.WithoutCancel(r.Context())
	_, err := s.options.Threads.Patch(ctx, auth.System, thread.ID, resources.ThreadPatch{TTL: ttl})
	if err != nil {
		return errors.Join(err, s.options.Threads.Delete(ctx, auth.System, thread.ID))
	}
	return nil
}
