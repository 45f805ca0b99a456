package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/resources/resourcestest"
)

// interrupted is a backend in which something happens just before an export's nth look at the records.
type interrupted struct {
	checkpoints.Backend
	looksLeft int
	meanwhile func()
}

func (b *interrupted) Find(ctx context.Context, thread int64, filter checkpoints.Filter) ([]checkpoints.Record, error) {
	if filter.Kinds == nil {
		if b.looksLeft--; b.looksLeft == 0 {
			b.meanwhile()
		}
	}
	return b.Backend.Find(ctx, thread, filter)
}

type deployment struct {
	*testing.T
	Archives
	backend *interrupted
	queue   *queue.Queue
}

func newDeployment(t *testing.T) *deployment {
	database := testdb.New(t)
	backend := &interrupted{Backend: postgres.New(database)}
	saver := checkpoints.New(backend)
	all := resourcestest.New(t, database, saver)
	return &deployment{t, Archives{DB: database, Threads: all.Threads, States: all.States, Saver: saver}, backend, all.Queue}
}

func (d *deployment) ok(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

// step adds a checkpoint to a thread, which it makes if need be, and then keeps that many, or with 0 all.
func (d *deployment) step(id uuid.UUID, checkpoint string, keep int) {
	ctx := d.Context()
	_, _, err := d.Threads.Insert(ctx, auth.System, resources.NewThread{ID: &id, IfExists: "do_nothing"}, 0)
	d.ok(err)
	thread, err := d.queue.ClaimThread(ctx, auth.System, id)
	d.ok(err)
	writer, err := d.Saver.Writer(ctx, checkpoints.Claim{Thread: thread.Key, Epoch: thread.Epoch, Run: uuid.New()})
	d.ok(err)
	defer writer.Close()
	d.ok(writer.Put(ctx, checkpoints.Checkpoint{ID: checkpoint}, nil))
	state := engines.State{Values: []byte("{}"), Checkpoint: &engines.Checkpoint{ID: &checkpoint}}
	ref, err := writer.PutState(ctx, state.Document(), thread.StateRef)
	d.ok(err)
	d.ok(writer.Flush(ctx))
	if keep > 0 {
		d.ok(writer.Prune(ctx, keep, ref))
	}
	d.ok(d.queue.Release(ctx, thread.Claim(), queue.Change{Rendering: &execution.Rendering{State: state, Ref: ref}}))
}

// contents lists the id that each thread's state names, and then its checkpoints.
func (d *deployment) contents() (found []string) {
	threads, err := d.Threads.After(d.Context(), 0, 100)
	d.ok(err)
	for _, thread := range threads {
		state, err := d.States.Stored(d.Context(), thread)
		d.ok(err)
		tuples, err := d.Saver.Reader(thread.Key).List(d.Context(), checkpoints.Query{})
		d.ok(err)
		var history strings.Builder
		for _, tuple := range tuples {
			history.WriteString(tuple.ID)
		}
		found = append(found, state.CheckpointID()+":"+history.String())
	}
	return found
}

func TestExportBesideChanges(t *testing.T) {
	first, second := uuid.New(), uuid.New()
	for name, c := range map[string]struct {
		change func(*deployment)
		want   []string
	}{
		"later steps and threads are left out": {
			func(d *deployment) { d.step(first, "c", 0); d.step(second, "y", 0); d.step(uuid.New(), "n", 0) }, []string{"b:ba", "x:x"},
		},
		"a pruned thread is taken as it is now": {
			func(d *deployment) { d.step(first, "c", 1); d.step(second, "y", 0) }, []string{"c:c", "x:x"},
		},
		"a deleted thread is left out": {
			func(d *deployment) {
				d.ok(d.Threads.Delete(d.Context(), auth.System, first))
			}, []string{"x:x"},
		},
	} {
		// The first look lists the records, and the second reads them.
		for look := 1; look <= 2; look++ {
			t.Run(fmt.Sprint(name, " ", look), func(t *testing.T) {
				t.Parallel()
				source, target := newDeployment(t), newDeployment(t)
				source.step(first, "a", 0)
				source.step(first, "b", 0)
				source.step(second, "x", 0)
				source.backend.looksLeft, source.backend.meanwhile = look, func() { c.change(source) }
				var archive bytes.Buffer
				exported, err := source.Export(t.Context(), &archive, nil, nil)
				source.ok(errors.Join(append(exported.Failed, err)...))
				imported, err := target.Import(t.Context(), &archive)
				target.ok(err)
				if got := target.contents(); !slices.Equal(got, c.want) || imported.Counts != exported.Counts || source.backend.looksLeft > 0 {
					t.Errorf("got %q, want %q; exported %+v, imported %+v", got, c.want, exported, imported)
				}
			})
		}
	}
}
