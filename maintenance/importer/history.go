package importer

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
)

// copyHistory stores the checkpoints that each gives, and compares every one with what the database then returns.
func copyHistory(ctx context.Context, draft *draft, each func(context.Context, func(checkpoints.Tuple) error) error) (warning string, err error) {
	digests := map[place]uint64{}
	// These are the newest checkpoint of the root, and of each subgraph that has run since.
	tips := map[string]checkpoints.Checkpoint{}
	err = each(ctx, func(tuple checkpoints.Tuple) error {
		digests[place{tuple.Namespace, tuple.ID}] = digestOf(tuple)
		changes, unchanged := against(tips[tuple.Namespace], tuple.Checkpoint)
		if tuple.Namespace == "" {
			clear(tips)
		}
		tips[tuple.Namespace] = tuple.Checkpoint
		if err := draft.host.Writer.Put(ctx, changes, unchanged); err != nil {
			return err
		}
		return putWrites(ctx, draft.host.Writer, tuple)
	})
	if err == nil {
		err = draft.host.Writer.Flush(ctx)
	}
	if err == nil {
		err = compare(ctx, draft.stored, digests)
	}
	if err != nil {
		return "", err
	}
	// A graph that cannot read the thread at all fails again when the state is rendered.
	if err = draft.requireNodes(ctx); fault.Is(err, fault.Unsuitable) {
		return "it will not resume: " + err.Error(), nil
	}
	return "", err
}

// against splits a checkpoint's channels into those that have changed since its parent tip, and the names of the others.
func against(tip, checkpoint checkpoints.Checkpoint) (changes checkpoints.Checkpoint, unchanged []string) {
	if tip.ID != checkpoint.ParentID {
		return checkpoint, nil
	}
	checkpoint.Channels = maps.Clone(checkpoint.Channels)
	for _, name := range slices.Sorted(maps.Keys(tip.Channels)) {
		if now, ok := checkpoint.Channels[name]; ok && now.Type == tip.Channels[name].Type && bytes.Equal(now.Data, tip.Channels[name].Data) {
			unchanged = append(unchanged, name)
			delete(checkpoint.Channels, name)
		}
	}
	return checkpoint, unchanged
}

// putWrites gives each task a record, as a run does.
func putWrites(ctx context.Context, writer checkpoints.Writer, tuple checkpoints.Tuple) error {
	for left := tuple.Writes; len(left) > 0; {
		count := 1
		for count < len(left) && left[count].TaskID == left[0].TaskID && left[count].TaskPath == left[0].TaskPath {
			count++
		}
		if err := writer.PutWrites(ctx, tuple.Namespace, tuple.ID, left[:count]); err != nil {
			return err
		}
		left = left[count:]
	}
	return nil
}

func inWriteOrder(a, b checkpoints.Write) int {
	return cmp.Or(cmp.Compare(a.TaskPath, b.TaskPath), cmp.Compare(a.TaskID, b.TaskID), cmp.Compare(a.Index, b.Index))
}

// compare reads the stored checkpoints, and removes from digests each one that matches.
func compare(ctx context.Context, stored checkpoints.Reader, digests map[place]uint64) error {
	for query := (checkpoints.Query{Limit: checkpointsPerPage}); len(digests) > 0; {
		page, err := stored.List(ctx, query)
		if err != nil {
			return err
		}
		left := len(digests)
		for _, tuple := range page {
			if at := (place{tuple.Namespace, tuple.ID}); digests[at] == digestOf(tuple) {
				delete(digests, at)
			}
			query.Before = tuple.ID
		}
		if len(digests) == left {
			break
		}
	}
	// Paging skips a checkpoint whose id is also used in another namespace, so those are read singly.
	for at, digest := range digests {
		tuple, err := stored.Get(ctx, at.Namespace, at.ID)
		if err != nil {
			return err
		}
		if tuple == nil || digestOf(*tuple) != digest {
			return fmt.Errorf("checkpoint %.200q did not read back as it was written", at.ID)
		}
	}
	return nil
}

var digestSeed = maphash.MakeSeed()

// digestOf hashes all that a graph sees of a checkpoint. The hash is valid only within this process.
func digestOf(tuple checkpoints.Tuple) uint64 {
	var hash maphash.Hash
	hash.SetSeed(digestSeed)
	add := func(value checkpoints.Value, labels ...any) {
		_, _ = fmt.Fprintf(&hash, "%#v %q %d ", labels, value.Type, len(value.Data))
		_, _ = hash.Write(value.Data)
	}
	add(tuple.Body, tuple.ParentID, string(tuple.Metadata))
	for _, name := range slices.Sorted(maps.Keys(tuple.Channels)) {
		add(tuple.Channels[name], name)
	}
	for _, w := range tuple.Writes {
		add(w.Value, w.TaskPath, w.TaskID, w.Index, w.Channel)
	}
	return hash.Sum64()
}
