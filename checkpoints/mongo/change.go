package mongo

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/panics"
)

const (
	// maxChanges is how many changes a head lists before their documents are settled.
	maxChanges = 32
	// maxConcurrentCommits is how many threads of one group are committed at a time.
	maxConcurrentCommits = 16
)

// change is a commit or a sweep.
type change struct {
	claim   checkpoints.Claim
	records []checkpoints.Record
	// remove has every sequence that a sweep removes or replaces.
	remove []int64
}

// Commit implements checkpoints.Backend.
func (b *Backend) Commit(ctx context.Context, batches []checkpoints.Batch) ([]bool, error) {
	fenced := make([]bool, len(batches))
	var group errgroup.Group
	group.SetLimit(maxConcurrentCommits)
	for i, batch := range batches {
		group.Go(func() error {
			err := panics.Catch("commit checkpoints", func() error { return b.apply(ctx, change{claim: batch.Claim, records: batch.Records}) })
			fenced[i] = errors.Is(err, checkpoints.ErrFenced)
			if fenced[i] {
				return nil
			}
			return err
		})
	}
	return fenced, group.Wait()
}

// Sweep implements checkpoints.Backend.
func (b *Backend) Sweep(ctx context.Context, claim checkpoints.Claim, remove []int64, replace []checkpoints.Record) error {
	return b.apply(ctx, change{claim: claim, records: replace, remove: slices.Concat(remove, seqsOf(replace))})
}

func seqsOf(records []checkpoints.Record) []int64 {
	seqs := make([]int64, len(records))
	for i, r := range records {
		seqs[i] = r.Seq
	}
	return seqs
}

// apply makes a change. It tries again if the head moved meanwhile, as when an earlier try that
// timed out takes effect after all.
func (b *Backend) apply(ctx context.Context, c change) error {
	return b.do(ctx, func(ctx context.Context) error {
		for {
			v, err := b.view(ctx, c.claim.Thread)
			if err != nil {
				return err
			}
			if v.problem != "" {
				if err := b.raiseEpoch(ctx, c.claim, false); err != nil {
					return err
				}
				continue
			}
			if !v.live || !v.admits(c.claim.Epoch) {
				return checkpoints.ErrFenced
			}
			if done, err := b.try(ctx, v, c); done || err != nil {
				return err
			}
		}
	})
}

// try writes the change's documents under a new change id. They become visible only
// when the head lists that id.
func (b *Backend) try(ctx context.Context, v view, c change) (done bool, err error) {
	if v.Last, err = v.lastWithStrays(ctx, c.claim.Epoch); err != nil {
		return false, err
	}
	id, next, sweeping := bson.NewObjectID(), v.head, len(c.remove) > 0
	if sweeping || len(v.Changes) >= maxChanges || slices.Contains(v.Changes, v.Sweep) {
		if err := v.settle(ctx); err != nil {
			return false, err
		}
		next.Changes, next.From = nil, next.Last
	}
	if sweeping {
		next.Sweep = id
		err = v.markSwept(ctx, c.remove, id)
	} else {
		c.records, err = v.notYetStored(ctx, c.records)
	}
	if err != nil {
		return false, err
	}
	next.Version++
	next.Changes = append(slices.Clone(next.Changes), id)
	for _, r := range c.records {
		next.From, next.Last = min(next.From, r.Seq), max(next.Last, r.Seq)
	}
	if len(c.records) > 0 {
		if _, err := b.records.InsertMany(ctx, documentsOf(c.records, next, id)); err != nil {
			return false, err
		}
	}
	// Update the head even if nothing is new, because the acknowledgement proves that what an
	// earlier try stored is durable.
	done, err = b.advance(ctx, v, next)
	switch {
	case err != nil:
		return false, err
	case !done:
		return false, b.withdraw(ctx, next, id)
	case sweeping:
		v.head = next
		return true, v.settle(ctx)
	}
	return true, nil
}

// withdraw erases a change that lost the race for the head, unless a rebuilt head has
// included it meanwhile.
func (b *Backend) withdraw(ctx context.Context, wanted head, id bson.ObjectID) error {
	v, err := b.view(ctx, wanted.Thread)
	if err != nil || slices.Contains(v.Changes, id) {
		return err
	}
	v.Thread = wanted.Thread
	return v.erase(ctx, bson.M{"seq": bson.M{"$gte": wanted.From}, "change": id})
}

// lastWithStrays returns Last, or the highest sequence that damage has moved into an epoch which
// has stored nothing yet. No index is unique, so nothing else keeps a new record from getting the
// same sequence as such a document.
func (v view) lastWithStrays(ctx context.Context, epoch int64) (int64, error) {
	if checkpoints.EpochOf(v.Last) >= epoch {
		return v.Last, nil
	}
	highest := checkpoints.Filter{From: checkpoints.FirstSeq(epoch), Below: checkpoints.FirstSeq(epoch + 1), Limit: 1, WithoutData: true}
	strays, err := v.search(ctx, highest, bson.M{})
	if err != nil || len(strays) == 0 {
		return v.Last, err
	}
	return strays[0].Seq, nil
}

// notYetStored leaves out the records that an earlier try has stored.
func (v view) notYetStored(ctx context.Context, records []checkpoints.Record) ([]checkpoints.Record, error) {
	stored, err := v.findSeqs(ctx, slices.DeleteFunc(seqsOf(records), func(seq int64) bool { return seq > v.Last }))
	if err != nil || len(stored) == 0 {
		return records, err
	}
	data := map[int64][]byte{}
	for _, r := range stored {
		data[r.Seq] = r.Data
	}
	var fresh []checkpoints.Record
	for _, r := range records {
		if there, taken := data[r.Seq]; !taken {
			fresh = append(fresh, r)
		} else if !bytes.Equal(there, r.Data) {
			return nil, checkpoints.ErrSecondWriter
		}
	}
	return fresh, nil
}

// settle marks the documents of the head's changes as permanent, so that the head can
// stop listing those changes. It creates no document, so it is harmless when done by
// a stale process after a takeover.
func (v view) settle(ctx context.Context) error {
	if len(v.Changes) == 0 {
		return nil
	}
	listed := bson.M{"thread": v.Thread, "seq": bson.M{"$gte": v.From}, "change": in(v.Changes)}
	_, err := v.records.UpdateMany(ctx, listed, bson.M{"$rename": bson.M{"change": "settled"}}, options.UpdateMany().SetHint(bySeq))
	if err == nil && slices.Contains(v.Changes, v.Sweep) {
		// Erase only after settling, so that a rebuild can tell a sweep that has begun to erase
		// from one that never took effect.
		err = v.eraseDead(ctx)
	}
	return err
}

// markSwept marks documents for removal when the sweep takes effect. The marks are a set, so a
// stale sweep cannot undo those of another.
func (v view) markSwept(ctx context.Context, seqs []int64, sweep bson.ObjectID) error {
	for some := range slices.Chunk(seqs, maxListed) {
		matching := bson.M{"thread": v.Thread, "seq": in(some)}
		if _, err := v.records.UpdateMany(ctx, matching, bson.M{"$addToSet": bson.M{"swept": sweep}}, options.UpdateMany().SetHint(bySeq)); err != nil {
			return err
		}
	}
	return nil
}

// eraseDead deletes what the head's sweep removed, and what changes wrote that can never take effect.
func (v view) eraseDead(ctx context.Context) error {
	lost := bson.M{"version": bson.M{"$lte": v.Version}, "change": bson.M{"$nin": v.settledOrListed()}}
	return v.erase(ctx, bson.M{"$or": bson.A{bson.M{"swept": v.Sweep}, lost}})
}

func (v view) erase(ctx context.Context, filter bson.M) error {
	filter["thread"] = v.Thread
	_, err := v.records.DeleteMany(ctx, filter, options.DeleteMany().SetHint(bySeq))
	return err
}
