package access

import (
	"context"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// ReadThread raises threads.read.
func ReadThread(ctx context.Context, caller auth.Caller, id uuid.UUID) (auth.Caller, error) {
	return Require(ctx, caller, Target{Thread: id}, auth.ThreadsRead)
}

// readableThreads is the filter of threads.read for a thread, which need not exist.
func readableThreads(ctx context.Context, caller auth.Caller, id uuid.UUID) (auth.Filter, error) {
	return readFilter(ctx, caller, auth.ThreadsRead, jsonx.Object{"thread_id": jsonx.Encode(id)})
}

// isVisible reports whether a thread exists and passes a filter.
func (a *Rules) isVisible(ctx context.Context, filter auth.Filter, id uuid.UUID) (bool, error) {
	_, err := a.Threads.Get(ctx, auth.System.With(auth.ThreadsRead, filter), id)
	if fault.Is(err, fault.NotFound) {
		return false, nil
	}
	return err == nil, err
}

// CreateThread raises threads.create. It gives the thread its id first, for the handler to see.
func (a *Rules) CreateThread(ctx context.Context, caller auth.Caller, request *resources.NewThread) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	return a.createThread(ctx, caller, request)
}

// createThread lets the handler edit all of the request but its fixed members.
func (a *Rules) createThread(ctx context.Context, caller auth.Caller, request *resources.NewThread, fixed ...string) (auth.Caller, error) {
	if request.ID == nil {
		request.ID = new(uuid.Must(uuid.NewV7()))
	}
	value := jsonx.Object{"thread_id": jsonx.Encode(request.ID), "metadata": request.Metadata.JSON()}
	if request.IfExists != "" {
		value["if_exists"] = jsonx.Encode(request.IfExists)
	}
	if request.TTL != nil {
		value["ttl"] = jsonx.Encode(request.TTL)
	}
	got, err := authorize(ctx, caller, auth.ThreadsCreate, value, fixed...)
	if err != nil {
		return auth.Caller{}, err
	}
	edited, err := withEdits(*request, got.edits)
	if err != nil {
		return auth.Caller{}, err
	}
	if edited.ID == nil {
		return auth.Caller{}, auth.RefusedEdit(auth.ThreadsCreate, "thread_id to none")
	}
	edited.Once = request.Once
	*request = edited

	// The answer may be a thread that exists already, which a handler that only stamps metadata would hand out.
	existing, err := a.Runs.ThreadOfKey(ctx, request.Once)
	if existing == uuid.Nil && request.IfExists == "do_nothing" {
		existing = *request.ID
	}
	var readable auth.Filter
	if err == nil && existing != uuid.Nil {
		readable, err = readableThreads(ctx, caller, existing)
	}
	if err != nil {
		return auth.Caller{}, err
	}
	return caller.With(auth.ThreadsCreate, got.filter.And(readable)), nil
}

// Copy is an authorized copy of a thread.
type Copy struct {
	// Caller sees the original.
	Caller auth.Caller
	// Metadata is the copy's, or nil if it takes the original's.
	Metadata jsonx.Object
	// TTL is nil unless the handler gave the copy one.
	TTL *resources.TTLRequest
}

// CopyThread raises threads.read for the original and threads.create for the copy.
func (a *Rules) CopyThread(ctx context.Context, caller auth.Caller, id uuid.UUID) (Copy, error) {
	if !caller.Restricted() {
		return Copy{Caller: caller}, nil
	}
	reader, err := ReadThread(ctx, caller, id)
	if err != nil {
		return Copy{}, err
	}
	original, err := a.Threads.Get(ctx, reader, id)
	if err != nil {
		return Copy{}, err
	}
	copied := resources.NewThread{Metadata: original.Metadata}
	if _, err := a.createThread(ctx, caller, &copied, "thread_id"); err != nil {
		return Copy{}, err
	}
	return Copy{Caller: reader, Metadata: jsonx.Merge(copied.Metadata), TTL: copied.TTL}, nil
}

// PatchThread raises threads.update. writeOnly says that the caller may change the thread but not read it,
// so the answer must not show it.
func (a *Rules) PatchThread(ctx context.Context, caller auth.Caller, id uuid.UUID, patch *Body[resources.ThreadPatch]) (_ auth.Caller, writeOnly bool, err error) {
	writer, err := raiseForBody(ctx, caller, auth.ThreadsUpdate, Target{Thread: id}.ids(), patch)
	if err != nil || writer.Threads() == nil {
		return writer, false, err
	}
	readable, err := readableThreads(ctx, caller, id)
	if err != nil {
		return auth.Caller{}, false, err
	}
	visible, err := a.isVisible(ctx, readable, id)
	return writer, !visible, err
}

// PruneThreads raises threads.delete for each thread, since either strategy destroys history.
func PruneThreads(ctx context.Context, caller auth.Caller, ids []uuid.UUID) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	var all auth.Filter
	seen := map[string]bool{}
	for _, id := range ids {
		got, err := raise(ctx, caller, auth.ThreadsDelete, nil, jsonx.Object{"thread_id": jsonx.Encode(id)})
		if err != nil {
			return auth.Caller{}, err
		}
		if name := string(jsonx.Encode(got.filter)); !seen[name] {
			seen[name], all = true, all.And(got.filter)
		}
	}
	return caller.With(auth.ThreadsDelete, all), nil
}
