package checkpoints

import (
	"context"
	"slices"
)

const (
	interruptChannel = "__interrupt__"
	resumeChannel    = "__resume__"
)

type task struct {
	place
	id string
}

func (w *writer) Progress(ctx context.Context) (Progress, error) {
	if err := w.Flush(ctx); err != nil {
		return Progress{}, err
	}
	records, err := w.find(ctx, Filter{Runs: append(w.claim.Runs(), restoreRunID(w.claim.Run))})
	if err != nil {
		return Progress{}, err
	}
	var progress Progress
	resumed := map[task]bool{}
	for _, record := range slices.Backward(records) {
		if record.Retired != 0 {
			continue
		}
		if record.Run == restoreRunID(w.claim.Run) {
			progress.Restored, progress.Undone = true, len(progress.Checkpoints)+len(progress.Writes) > 0
			continue
		}
		e := &entry{Record: record}
		if err := w.sealer.decodeAll(e); err != nil {
			return Progress{}, err
		}
		if e.Kind == KindCheckpoint {
			progress.Checkpoints = append(progress.Checkpoints, e.outline())
		}
		for _, write := range e.writes {
			progress.Writes = append(progress.Writes, PlacedWrite{e.namespace, e.id, write.TaskID, write.Channel})
			if write.Channel == resumeChannel {
				resumed[task{e.place(), write.TaskID}] = true
			}
		}
	}
	progress.Answered, err = w.interruptsOf(ctx, resumed)
	return progress, err
}

// interruptsOf returns what other runs wrote to the tasks' interrupt channel, oldest first.
func (w *writer) interruptsOf(ctx context.Context, tasks map[task]bool) ([]Value, error) {
	if len(tasks) == 0 {
		return nil, nil
	}
	var keys []Key
	for t := range tasks {
		keys = append(keys, t.checkpoint)
	}
	records, err := w.find(ctx, Filter{Kinds: []Kind{KindWrites}, Checkpoints: keys})
	if err != nil {
		return nil, err
	}
	var refs []ref
	var owners []*entry
	for _, record := range slices.Backward(records) {
		if record.Retired != 0 || slices.Contains(w.claim.Runs(), record.Run) {
			continue
		}
		e := &entry{Record: record}
		if err := w.sealer.decodeAll(e); err != nil {
			if w.isSetAside(ctx, e.Seq) {
				continue
			}
			return nil, err
		}
		for _, write := range e.writes {
			if write.Channel == interruptChannel && tasks[task{e.place(), write.TaskID}] {
				refs = append(refs, write.ref)
				owners = append(owners, e)
			}
		}
	}
	values, err := w.fetchRefs(ctx, refs)
	if err != nil {
		return nil, err
	}
	var interrupts []Value
	for i, stored := range refs {
		value, err := values.get(stored)
		if err != nil {
			return nil, owners[i].annotate(err)
		}
		interrupts = append(interrupts, value)
	}
	return interrupts, nil
}
