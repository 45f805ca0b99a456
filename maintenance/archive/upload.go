package archive

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/plain"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/vet"
	"github.com/cairn-server/cairn/resources"
)

// Upload is an archive of one thread that anybody may have made.
type Upload struct {
	Body io.Reader
	// As, if set, is the id to give the thread.
	As *uuid.UUID
	// CheckJSON applies a request's limits to each part that is JSON.
	CheckJSON func([]byte) error
	// Admit may refuse the thread, or change its metadata.
	Admit func(*resources.NewThread) error
}

// ImportThread makes a thread from an upload, or makes nothing.
func (a *Archives) ImportThread(ctx context.Context, caller auth.Caller, upload Upload) (execution.Thread, error) {
	made, err := a.receive(ctx, upload)
	if err != nil {
		return made, err
	}
	// The archive's stored state may show other values than its checkpoints hold, so the graph is asked.
	err = a.Editor.EditClaimed(caller, made, func(ctx context.Context, edit *resources.Edit) (queue.Change, error) {
		if rendering := edit.Render(ctx); rendering != nil || made.StateRef == nil {
			return queue.Change{Rendering: rendering, KeepStatus: true}, nil
		}
		// Its fingerprint matches no code, so it is shown only while there is no graph to ask.
		return edit.KeepStoredState(ctx)
	})
	if err != nil {
		slog.Warn("could not store the state of an imported thread", "thread_id", made.ID, "error", err)
	}
	return a.Threads.Get(ctx, auth.System, made.ID)
}

// receive imports an upload once all of it has passed the checks. The thread is claimed, and its stored state marked as out of date.
func (a *Archives) receive(ctx context.Context, upload Upload) (execution.Thread, error) {
	records, err := a.portable("import")
	if err != nil {
		return execution.Thread{}, err
	}
	r, err := newReader(upload.Body, nil)
	if err != nil {
		return execution.Thread{}, err
	}
	if r.encrypted {
		// Otherwise anyone with a copy of an encrypted backup could upload it, and read it decrypted.
		return execution.Thread{}, invalid("it is encrypted: import it with `cairn import`, or export it with --plain")
	}
	r.checkJSON = upload.CheckJSON
	if _, err := r.next(); err != nil {
		return execution.Thread{}, err
	}
	for range exportTries {
		if made, err := a.receiveThread(ctx, records, r, upload); !errors.Is(err, errVoid) {
			return made, err
		}
	}
	return execution.Thread{}, errNotOneThread
}

var errNotOneThread = invalid("this route takes an archive of one thread and nothing else: use `cairn import` for others")

func (a *Archives) receiveThread(ctx context.Context, records checkpoints.Portable, r *reader, upload Upload) (made execution.Thread, err error) {
	f, err := r.next()
	if err != nil || f.kind != kindThread {
		return made, cmp.Or(err, errNotOneThread)
	}
	thread, err := parse[resources.ArchivedThread](f)
	if err != nil {
		return made, err
	}
	request := resources.NewThread{ID: cmp.Or(upload.As, new(thread.ID)), Metadata: thread.Metadata}
	if err := upload.Admit(&request); err != nil {
		return made, err
	}
	renamed := *request.ID != thread.ID
	thread.ID, thread.Metadata, thread.StateCode, thread.StateIsCurrent = *request.ID, request.Metadata, "", false

	rules := &checkpoints.Untrusted{Limit: int(min(a.UploadLimit, largestFrame)), CheckValue: a.checkValue, CheckJSON: vet.JSON}
	return a.Threads.Import(ctx, &thread, a.Lease, func(ctx context.Context, key int64) (resources.ImportedData, error) {
		data, err := r.contents(ctx, records.Import(key, rules))
		if err != nil {
			return data, err
		}
		if f, err := r.next(); err != nil || f.kind != kindEnd {
			return data, cmp.Or(err, errNotOneThread)
		}
		if renamed {
			// As in a copy, the runs are left out. Their ids are those of the original's runs, which may be in this database too.
			data.Runs = nil
		}
		if data.Head != nil && data.Head.Body.Type == plain.Type {
			thread.StateCode = plain.Type
		}
		state, err := data.Rendered()
		if data.State != nil && (err != nil || state.Checkpoint == nil || vet.JSON(state.Values) != nil || vet.JSON(state.Details()) != nil) {
			return data, invalid("the rendered state is malformed")
		}
		return data, nil
	})
}

func (a *Archives) checkValue(value checkpoints.Value) error {
	if value.Type == plain.Type {
		return vet.JSON(value.Data)
	}
	return a.Rules.Value(value.Type, value.Data)
}
