package archive

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/jsonx"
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

// Receive imports an upload, once all of it has passed. The thread is claimed for
// lease, and its stored state is out of date: it is only what the archive says that it is.
func (a *Archives) Receive(ctx context.Context, upload Upload, lease time.Duration) (resources.Thread, error) {
	records, err := a.portable("import")
	if err != nil {
		return resources.Thread{}, err
	}
	r, err := newReader(upload.Body, nil)
	if err != nil {
		return resources.Thread{}, err
	}
	if r.encrypted {
		// Or whoever had a copy of a backup could have it decrypted.
		return resources.Thread{}, invalid("it is encrypted: import it with `cairn import`, or export it with --plain")
	}
	r.checkJSON = upload.CheckJSON
	if _, err := r.next(); err != nil {
		return resources.Thread{}, err
	}
	for range exportTries {
		if made, err := a.receiveThread(ctx, records, r, upload, lease); !errors.Is(err, errVoid) {
			return made, err
		}
	}
	return resources.Thread{}, errNotOneThread
}

var errNotOneThread = invalid("this route takes an archive of one thread and nothing else: use `cairn import` for others")

func (a *Archives) receiveThread(ctx context.Context, records checkpoints.Portable, r *reader, upload Upload, lease time.Duration) (made resources.Thread, err error) {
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
	return a.Threads.Import(ctx, &thread, lease, func(ctx context.Context, key int64) (resources.Arrival, error) {
		arrival, err := r.contents(ctx, records.Import(key, rules))
		if err != nil {
			return arrival, err
		}
		if f, err := r.next(); err != nil || f.kind != kindEnd {
			return arrival, cmp.Or(err, errNotOneThread)
		}
		if renamed {
			// As in a copy. Their ids are the original's, which may be here too.
			arrival.Runs = nil
		}
		if arrival.Head != nil && arrival.Head.Body.Type == resources.PlainJSON {
			thread.StateCode = resources.PlainJSON
		}
		state := arrival.Rendered()
		if arrival.State != nil && (vet.JSON(state.Values) != nil || vet.JSON(state.Rest) != nil || jsonx.Members(state.Rest) == nil) {
			return arrival, invalid("the rendered state is malformed")
		}
		return arrival, nil
	})
}

func (a *Archives) checkValue(value checkpoints.Value) error {
	if value.Type == resources.PlainJSON {
		return vet.JSON(value.Data)
	}
	return a.Rules.Value(value.Type, value.Data)
}
