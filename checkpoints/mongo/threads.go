package mongo

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/cairn-server/cairn/checkpoints"
)

const (
	// tombstoneTTL is how long a deleted thread's head is kept, to refuse a writer that does not
	// know of the deletion yet.
	tombstoneTTL = time.Hour
	copyBytes    = 8 << 20
)

// Fill implements checkpoints.Backend.
func (b *Backend) Fill(ctx context.Context, thread int64, records []checkpoints.Record) error {
	var v view
	err := b.do(ctx, func(ctx context.Context) (err error) {
		switch v, err = b.view(ctx, thread); {
		case err != nil || v.live:
			return err
		case v.stored != nil:
			return b.reset(ctx, head{Thread: thread})
		default:
			_, err = b.advance(ctx, v, head{Thread: thread})
			return err
		}
	})
	if err != nil {
		return err
	}
	return b.apply(ctx, change{claim: checkpoints.Claim{Thread: thread, Epoch: v.Epoch}, records: records})
}

// reset empties a thread that nobody can claim.
func (b *Backend) reset(ctx context.Context, empty head) error {
	_, err := b.records.DeleteMany(ctx, bson.M{"thread": empty.Thread})
	if err == nil {
		_, err = b.heads.ReplaceOne(ctx, bson.M{"_id": empty.Thread}, empty.sealed(), options.Replace().SetUpsert(true))
	}
	return err
}

// Copy implements checkpoints.Backend. Nobody reads the copy yet, so its documents
// are written as visible.
func (b *Backend) Copy(ctx context.Context, from, to, below int64) error {
	_, err := readSnapshot(ctx, b, from, func(ctx context.Context, v view) (none struct{}, err error) {
		if err := b.reset(ctx, head{Thread: to, From: below, Last: min(below, v.Last)}); err != nil {
			return none, err
		}
		var batch []document
		size := 0
		flush := func() (err error) {
			if len(batch) > 0 {
				_, err = b.records.InsertMany(ctx, batch)
			}
			batch, size = nil, 0
			return err
		}
		err = v.each(ctx, bson.M{"seq": bson.M{"$lt": below}}, using(bySeq), func(d document) error {
			d.Thread, d.Version, d.Change = to, 0, bson.NilObjectID
			batch = append(batch, d)
			size += len(d.Data)
			if size < copyBytes {
				return nil
			}
			return flush()
		})
		if err != nil {
			return none, err
		}
		return none, flush()
	})
	return err
}

// Delete implements checkpoints.Backend. It also clears away old tombstones, with what a stale writer left under them.
func (b *Backend) Delete(ctx context.Context, threads []int64) error {
	if len(threads) == 0 {
		return nil
	}
	return b.do(ctx, func(ctx context.Context) error {
		var tombstones []mongo.WriteModel
		for _, thread := range threads {
			tombstones = append(tombstones, mongo.NewReplaceOneModel().SetUpsert(true).
				SetFilter(bson.M{"_id": thread}).SetReplacement(bson.M{"deleted": time.Now()}))
		}
		if _, err := b.heads.BulkWrite(ctx, tombstones); err != nil {
			return err
		}
		expired := bson.M{"deleted": bson.M{"$lt": time.Now().Add(-tombstoneTTL)}, "seal": absent}
		cursor, err := b.heads.Find(ctx, expired, options.Find().SetLimit(int64(100+2*len(threads))))
		if err != nil {
			return err
		}
		var heads []head
		if err := cursor.All(ctx, &heads); err != nil {
			return err
		}
		var old []int64
		for _, h := range heads {
			old = append(old, h.Thread)
		}
		if _, err := b.records.DeleteMany(ctx, bson.M{"thread": in(slices.Concat(threads, old))}); err != nil || len(old) == 0 {
			return err
		}
		expired["_id"] = in(old)
		_, err = b.heads.DeleteMany(ctx, expired)
		return err
	})
}
