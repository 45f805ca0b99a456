package integrity

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/store"
)

// trialName marks what a trial writes, in case it is cut off before it has cleaned up.
const trialName = "cairn_doctor"

var errReadBack = errors.New("what was read back is not what was written")

// TryCheckpoints commits a checkpoint to a thread of its own, reads it back and deletes the thread.
// A project's own checkpointer takes only its library's encoding, so that one is only read.
func (c *Checker) TryCheckpoints(ctx context.Context) (wrote bool, err error) {
	request := resources.NewThread{Metadata: jsonx.Object{trialName: jsonx.Encode(true)}}
	thread, err := c.threads.Create(ctx, auth.System, request, nil)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, c.threads.Delete(context.WithoutCancel(ctx), auth.System, thread.ID)) }()
	value := checkpoints.Value{Type: "json", Data: jsonx.Encode(rand.Text())}
	wrote = c.hosts.Saver.Capabilities().Hashes
	err = c.editor.Edit(ctx, auth.System, thread.ID, func(ctx context.Context, edit *resources.Edit) (queue.Change, error) {
		if !wrote {
			return resources.Untouched, nil
		}
		checkpoint := checkpoints.Checkpoint{ID: uuid.NewString(), Body: value, Metadata: []byte("{}"), Channels: map[string]checkpoints.Value{trialName: value}}
		return resources.Untouched, edit.Host.Writer.Put(ctx, checkpoint, nil)
	})
	if err != nil {
		return false, err
	}
	read, err := c.hosts.Saver.Reader(thread.Key).Get(ctx, "", "")
	if err == nil && wrote && (read == nil || !bytes.Equal(read.Channels[trialName].Data, value.Data)) {
		err = errReadBack
	}
	return wrote, err
}

// TryStore puts an item, reads it back, searches for it, which embeds if there is an index, and deletes it.
func TryStore(ctx context.Context, items store.Store) (err error) {
	namespace, text := []string{trialName}, rand.Text()
	do := func(op store.Op) ([]store.Result, error) { return items.Batch(ctx, []store.Op{op}) }
	if _, err := do(store.Op{Kind: store.Put, Namespace: namespace, Key: text, Value: jsonx.Encode(map[string]string{"text": text})}); err != nil {
		return err
	}
	defer func() {
		_, undeleted := do(store.Op{Kind: store.Delete, Namespace: namespace, Key: text})
		err = errors.Join(err, undeleted)
	}()
	read, err := do(store.Op{Kind: store.Get, Namespace: namespace, Key: text})
	if err != nil {
		return err
	}
	if item := read[0].Item; item == nil || jsonx.AsObject(item.Value).Text("text") != text {
		return errReadBack
	}
	_, err = do(store.Op{Kind: store.Search, NamespacePrefix: namespace, Query: text})
	return err
}
