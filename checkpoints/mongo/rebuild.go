package mongo

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/cairn-server/cairn/checkpoints"
)

// candidate is a change that has left documents under its id.
type candidate struct {
	id               bson.ObjectID
	epoch, documents int64
}

// compareCandidates orders the changes that competed for one version by how likely each is to have
// won. That of a later claim fences that of an earlier one, and a retry completes a first try.
func compareCandidates(a, b *candidate) int {
	return cmp.Or(cmp.Compare(a.epoch, b.epoch), cmp.Compare(a.documents, b.documents), bytes.Compare(a.id[:], b.id[:]))
}

// rebuild reconstructs a lost head from the thread's documents. It cannot tell whether the very
// last change took effect, and assumes that it did, as if its process had died a moment later. A
// sweep that has marked documents is included only once it is settled.
func (b *Backend) rebuild(ctx context.Context, thread int64) (head, error) {
	rebuilt := head{Thread: thread}
	fields := bson.M{"seq": 1, "version": 1, "change": 1, "settled": 1, "swept": 1}
	cursor, err := b.records.Find(ctx, bson.M{"thread": thread}, using(bySeq).SetProjection(fields))
	if err != nil {
		return rebuilt, err
	}
	defer cursor.Close(ctx)
	settled, marked := map[int64]bson.ObjectID{}, map[bson.ObjectID]bool{}
	candidates := map[int64]map[bson.ObjectID]*candidate{}
	for cursor.Next(ctx) {
		var d struct {
			Seq, Version    int64
			Change, Settled bson.ObjectID
			Swept           []bson.ObjectID
		}
		if cursor.Decode(&d) != nil {
			continue // a read reports it
		}
		epoch := checkpoints.EpochOf(d.Seq)
		if epoch >= 2*checkpoints.LastImportedEpoch {
			epoch = 0 // the sequence is damaged too, and must not raise the epoch in the thread's row
		}
		rebuilt.Epoch, rebuilt.Version, rebuilt.Last = max(rebuilt.Epoch, epoch), max(rebuilt.Version, d.Version), max(rebuilt.Last, d.Seq)
		for _, sweep := range d.Swept {
			marked[sweep] = true
		}
		if d.Change.IsZero() {
			settled[d.Version] = d.Settled
			continue
		}
		if candidates[d.Version] == nil {
			candidates[d.Version] = map[bson.ObjectID]*candidate{}
		}
		c := cmp.Or(candidates[d.Version][d.Change], &candidate{id: d.Change})
		c.epoch, c.documents = max(c.epoch, epoch), c.documents+1
		candidates[d.Version][d.Change] = c
	}
	for _, version := range slices.Sorted(maps.Keys(candidates)) {
		// Settling may have been cut short, and have left some documents of the change that took effect.
		winner, known := settled[version]
		rivals := slices.DeleteFunc(slices.Collect(maps.Values(candidates[version])), func(c *candidate) bool {
			return known && c.id != winner || !known && marked[c.id]
		})
		if len(rivals) > 0 {
			rebuilt.Changes = append(rebuilt.Changes, slices.MaxFunc(rivals, compareCandidates).id)
		}
	}
	for _, id := range settled {
		if marked[id] {
			rebuilt.Sweep = id
			rebuilt.Changes = append(rebuilt.Changes, id)
		}
	}
	return rebuilt, cursor.Err()
}

// Audit implements checkpoints.Backend.
func (b *Backend) Audit(ctx context.Context, thread int64) (found []checkpoints.Damage, err error) {
	err = b.do(ctx, func(ctx context.Context) error {
		v, err := b.view(ctx, thread)
		if v.problem != "" {
			found = []checkpoints.Damage{{
				Kind: "head_document", Problem: v.problem,
				Detail: "the thread's document in cairn_heads is " + v.problem + "; a restore or a run makes it again",
			}}
		}
		return err
	})
	return found, err
}
