package checkpoints

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/internal/delta"
	"github.com/cairn-server/cairn/internal/fault"
)

const (
	// A value up to this length is stored inside the record that refers to it.
	maxInlineBytes = 1024
	// An unchanged value up to this length is stored again, since a reference would
	// save too little.
	maxRepeatedBytes = 96
)

type writer struct {
	reader
	claim Claim
	queue *queue
	// seq is the last sequence given out.
	seq int64
	// staged has the records of the call under way.
	staged []Record
	// loadedSizeClasses has a bit for each size class that loadBaseCandidates has looked for.
	loadedSizeClasses uint64
}

func (w *writer) nextSeq() (int64, error) {
	if EpochOf(w.seq+1) != w.claim.Epoch {
		return 0, errors.New("the claim has used up its sequence numbers")
	}
	w.seq++
	return w.seq, nil
}

// write queues the records that stage makes. If stage fails, the writer fails too, because later
// writes may build on this one.
func (w *writer) write(ctx context.Context, stage func() error) error {
	if err := w.queue.failure(); err != nil {
		return err
	}
	err := stage()
	staged := w.staged
	w.staged = nil
	if err != nil {
		return w.queue.fail(err)
	}
	if len(staged) == 0 {
		return nil
	}
	// PutState ends with a ledger or a value, and a flush follows at once, so its records may
	// linger until then.
	last := staged[len(staged)-1].Kind
	return w.queue.push(ctx, staged, last == KindLedger || last == KindValue)
}

func (w *writer) Put(ctx context.Context, checkpoint Checkpoint, unchanged []string) error {
	return w.write(ctx, func() error {
		if err := w.stageCheckpoint(ctx, checkpoint, unchanged); err != nil {
			return fmt.Errorf("store %w", annotate(checkpoint.Namespace, checkpoint.ID, err))
		}
		return nil
	})
}

func (w *writer) stageCheckpoint(ctx context.Context, checkpoint Checkpoint, unchanged []string) (err error) {
	if checkpoint.ID == "" {
		return fault.New(fault.Invalid, "a checkpoint needs an id")
	}
	inherited, known := w.memory.channels(checkpoint.Namespace, checkpoint.ParentID)
	if !known && len(unchanged) > 0 && checkpoint.ParentID != "" {
		if inherited, err = w.fetchChannels(ctx, checkpoint.Namespace, checkpoint.ParentID); err != nil {
			return err
		}
	}
	channels := make(map[string]ref, len(checkpoint.Channels)+len(unchanged))
	for _, name := range unchanged {
		value, ok := inherited[name]
		if !ok {
			return fault.New(fault.Invalid, "channel %.200q is said to be unchanged, but parent checkpoint %.200q has no value for it", name, checkpoint.ParentID)
		}
		if value.seq == 0 {
			if value, err = w.stageValue(ctx, value.Value, maxRepeatedBytes, 0); err != nil {
				return err
			}
		}
		channels[name] = value
	}
	for _, name := range slices.Sorted(maps.Keys(checkpoint.Channels)) {
		if channels[name], err = w.stageValue(ctx, checkpoint.Channels[name], maxInlineBytes, inherited[name].seq); err != nil {
			return fmt.Errorf("channel %.200q: %w", name, err)
		}
	}
	p := &payload{
		namespace: checkpoint.Namespace, id: checkpoint.ID, parentID: checkpoint.ParentID,
		body: checkpoint.Body, metadata: checkpoint.Metadata, channels: channels,
	}
	w.memory.addCheckpoint(p)
	return w.stageEntry(KindCheckpoint, p)
}

func (w *writer) fetchChannels(ctx context.Context, namespace, id string) (map[string]ref, error) {
	at := placeOf(namespace, id)
	if err := w.queue.flushIf(ctx, func(r Record) bool { return r.Kind == KindCheckpoint && r.place() == at }); err != nil {
		return nil, err
	}
	found, err := w.selectGroups(ctx, singleQuery(namespace, id))
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return found[0].current().channels, nil
}

func (w *writer) PutWrites(ctx context.Context, namespace, checkpointID string, writes []Write) error {
	return w.write(ctx, func() error {
		if len(writes) == 0 {
			return nil
		}
		p := &payload{namespace: namespace, id: checkpointID}
		for _, write := range writes {
			value, err := w.stageValue(ctx, write.Value, maxInlineBytes, 0)
			if err != nil {
				return fmt.Errorf("store a task's write to %.200q: %w", write.Channel, err)
			}
			p.writes = append(p.writes, storedWrite{write, value})
		}
		return w.stageEntry(KindWrites, p)
	})
}

func (w *writer) PutState(ctx context.Context, document []byte, previous StateRef) (StateRef, error) {
	var stored storedState
	err := w.write(ctx, func() (err error) {
		// The previous state is only a hint: if it is damaged or gone, this one replaces it.
		likely, _ := w.sealer.openState(previous)
		if len(document) > maxInlineBytes && !w.memory.hasValue(likely.seq) {
			_, _ = w.fetchRefs(ctx, []ref{likely.ref})
		}
		if stored.ref, err = w.stageValue(ctx, Value{Data: document}, maxInlineBytes, likely.seq); err != nil {
			return fmt.Errorf("store %w", annotateState(err))
		}
		WithExpectedState(w, previous)
		stored.ledger, err = w.stageLedger(ctx, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	return w.sealer.sealState(stored), nil
}

func (w *writer) stageEntry(kind Kind, p *payload) error {
	p.attempt = w.claim.Attempt
	return w.stage(entry{Record{Kind: kind, Run: w.claim.Run, Namespace: keyOf(p.namespace), Checkpoint: keyOf(p.id)}, p})
}

// stage gives an entry the next sequence.
func (w *writer) stage(e entry) (err error) {
	if e.Seq, err = w.nextSeq(); err != nil {
		return err
	}
	data := e.encode()
	if err := checkSize(data); err != nil {
		return err
	}
	w.staged = append(w.staged, w.sealer.seal(e.Record, data))
	w.ledgerCache.unlisted = append(w.ledgerCache.unlisted, e.Record)
	return nil
}

// stageValue returns a reference to value. A value longer than inline gets a record, unless it
// already has one. likely is the sequence of the value that it replaces, or 0.
func (w *writer) stageValue(ctx context.Context, value Value, inline int, likely int64) (_ ref, err error) {
	if len(value.Data) <= inline {
		// Copy the data, because the writer keeps it and the original may be part of a large frame.
		return ref{Value: Value{value.Type, slices.Clone(value.Data)}}, nil
	}
	if err := checkSize(value.Data); err != nil {
		return ref{}, err
	}
	hash := w.sealer.hash(value.Data)
	same := func(c *content) bool { return c.hash == hash }
	search := newBaseSearch(value.Data, likely, FirstSeq(w.claim.Epoch))
	stored := w.memory.value(same)
	if stored == nil {
		search.try(w.memory.recentValues())
		if !search.settled && w.loadBaseCandidates(ctx, len(value.Data)) {
			stored = w.memory.value(same)
			if stored == nil {
				search.try(w.memory.recentValues())
			}
		}
	}
	if stored == nil {
		stored = &content{hash: hash, data: value.Data}
		if stored.seq, err = w.nextSeq(); err != nil {
			return ref{}, err
		}
		w.staged = append(w.staged, w.sealer.sealValue(stored, search.base, search.patch))
	}
	w.cache.add(w.thread, stored, likely)
	w.memory.addValue(stored)
	return ref{Value: Value{Type: value.Type}, seq: stored.seq, hash: hash}, nil
}

func checkSize(data []byte) error {
	if len(data) > delta.MaxSize {
		return fault.New(fault.Invalid, "a value of %d bytes is too large to store: the limit is %d MiB", len(data), delta.MaxSize>>20)
	}
	return nil
}

func (w *writer) Flush(ctx context.Context) error {
	return w.queue.flushIf(ctx, func(Record) bool { return true })
}

func (w *writer) Close() {
	w.queue.close()
	w.memory.clear()
}

// flushFor commits the queue if it could change the answer to query.
func (w *writer) flushFor(ctx context.Context, query Query) error {
	page, before := pageOf(query), keyOf(query.Before)
	return w.queue.flushIf(ctx, func(r Record) bool {
		return r.Kind != KindValue && (query.Before != "" && r.Checkpoint == before ||
			(query.Namespace == nil || r.Namespace == page.Namespace) && (query.ID == "" || r.Checkpoint == page.Checkpoint))
	})
}

func (w *writer) Get(ctx context.Context, namespace, id string) (*Tuple, error) {
	if err := w.flushFor(ctx, singleQuery(namespace, id)); err != nil {
		return nil, err
	}
	return w.reader.Get(ctx, namespace, id)
}

func (w *writer) List(ctx context.Context, query Query) ([]Tuple, error) {
	if err := w.flushFor(ctx, query); err != nil {
		return nil, err
	}
	return w.reader.List(ctx, query)
}

func (w *writer) ChannelHistory(ctx context.Context, namespace, id string, channels []string) (map[string]History, error) {
	if err := w.flushFor(ctx, Query{Namespace: &namespace}); err != nil {
		return nil, err
	}
	return w.reader.ChannelHistory(ctx, namespace, id, channels)
}

func (w *writer) State(ctx context.Context, state StateRef) ([]byte, error) {
	document, err := w.sealer.openState(state)
	if err != nil {
		return nil, err
	}
	if err := w.queue.flushIf(ctx, func(r Record) bool { return r.Seq == document.seq }); err != nil {
		return nil, err
	}
	return w.reader.State(ctx, state)
}
