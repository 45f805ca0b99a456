package checkpoints

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/delta"
	"github.com/cairn-server/cairn/internal/fault"
)

// LastImportedEpoch is the highest epoch that an imported thread may have. It leaves the thread as
// many claims again before its event IDs overflow.
const LastImportedEpoch = 1 << 26

// Import stores the records of one thread, which nobody can see yet.
type Import struct {
	reader
	// inspection is nil if the records are trusted.
	inspection *inspection
	pending    []Record
	size       int
	state      StateRef
	// last is the sequence of the latest record. highest also takes into account the sequences that
	// records refer to.
	last, highest int64
}

// Imported is a thread whose records are all stored.
type Imported struct {
	// Epoch is the last that its records know of.
	Epoch int64
	State StateRef
	// Document is the rendered state, and Head is nil without a root checkpoint.
	Document []byte
	Head     *Tuple
}

func (s *storage) Import(thread int64, untrusted *Untrusted) *Import {
	return &Import{reader: reader{storage: s, thread: thread}, inspection: newInspection(untrusted)}
}

// invalidArchive reports err as a mistake in the input, and not as damage to stored data.
func invalidArchive(err error) error {
	return fault.New(fault.Invalid, "archive: %s", strings.Replace(err.Error(), ErrDamaged.Error()+": ", "", 1))
}

// Add takes the next record, and stores it under the current key.
func (i *Import) Add(ctx context.Context, record Record) error {
	if err := i.checkPlace(record); err != nil {
		return invalidArchive(err)
	}
	plain, err := unwrap(nil, record)
	if err == nil && i.inspection != nil {
		err = i.inspection.record(record, plain, i.last)
	}
	if err != nil {
		return invalidArchive(err)
	}
	keys, err := i.sealer.keys.For(ctx)
	if err != nil {
		return err
	}
	record = wrap(keys, record, slices.Clone(plain))
	if record.Kind == kindStateRef {
		i.state = record.Data
		return nil
	}
	i.last, i.highest = record.Seq, max(i.highest, record.Seq, record.Retired)
	i.pending = append(i.pending, record)
	i.size += len(record.Data)
	if i.size < pageBytes && len(i.pending) < 4096 {
		return nil
	}
	return i.flush(ctx)
}

// checkPlace checks a record's order, and accepts only fields that every backend stores unchanged.
func (i *Import) checkPlace(r Record) error {
	bare := Record{Kind: r.Kind, Seq: r.Seq}
	switch r.Kind {
	case KindCheckpoint, KindWrites:
		bare.Run, bare.Namespace, bare.Checkpoint, bare.Retired = r.Run, r.Namespace, r.Checkpoint, max(r.Retired, 0)
	case KindValue:
		bare.Base, bare.Size = max(min(r.Base, r.Seq-1), 0), max(min(r.Size, delta.MaxSize), 0)
	case kindStateRef:
		bare.Seq = 0
	case KindLedger:
	default:
		return fmt.Errorf("%s is of kind %d, which this Cairn cannot read: upgrade Cairn", r.label(), r.Kind)
	}
	switch {
	case i.state != nil, r.Kind != kindStateRef && r.Seq <= i.last:
		return fmt.Errorf("%s is out of order", r.label())
	case !bytes.Equal(fieldsOf(bare), fieldsOf(r)), EpochOf(max(r.Seq, r.Retired)) > LastImportedEpoch, r.keyID() != "":
		return fmt.Errorf("%s is malformed", r.label())
	}
	return nil
}

func (i *Import) flush(ctx context.Context) error {
	if len(i.pending) == 0 {
		return nil
	}
	records := i.pending
	i.pending, i.size = nil, 0
	if err := i.backend.Fill(ctx, i.thread, records); err != nil {
		return fmt.Errorf("store imported checkpoints: %w", err)
	}
	return nil
}

// Finish stores the rest, and reads back the head and the state.
func (i *Import) Finish(ctx context.Context) (done Imported, err error) {
	done = Imported{Epoch: EpochOf(i.highest), State: i.state}
	if err = i.flush(ctx); err == nil && i.inspection != nil {
		err = i.inspection.values(ctx, i.reader)
	}
	if err == nil {
		done.Head, err = WithExpectedState(i.reader, i.state).Get(ctx, "", "")
	}
	if err == nil {
		done.Document, err = i.State(ctx, i.state)
	}
	if errors.Is(err, ErrDamaged) {
		err = invalidArchive(err)
	}
	return done, err
}

// DraftEpoch is the epoch of all that a Draft writes.
const DraftEpoch = 1

// Draft returns a writer for an unused key, which no thread has yet and so nobody can claim. It cannot sweep.
func Draft(ctx context.Context, saver Saver, thread int64) (Writer, error) {
	own, ok := saver.(*storage)
	if !ok {
		return nil, RequireRecords(saver, "import")
	}
	draft := *own
	draft.backend = unfencedBackend{own.backend}
	draft.committer = &committer{backend: draft.backend}
	return draft.Writer(ctx, Claim{Thread: thread, Epoch: DraftEpoch, Run: uuid.New()})
}

// unfencedBackend is a backend whose commits need no claim.
type unfencedBackend struct{ Backend }

func (unfencedBackend) Fence(context.Context, Claim) error { return nil }

func (u unfencedBackend) Commit(ctx context.Context, batches []Batch) ([]bool, error) {
	for _, batch := range batches {
		if err := u.Fill(ctx, batch.Claim.Thread, batch.Records); err != nil {
			return nil, err
		}
	}
	return make([]bool, len(batches)), nil
}
