package mongo

import (
	"context"
	"errors"
	"maps"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/cairn-server/cairn/checkpoints"
)

// head says who may change a thread, and which of its documents count.
type head struct {
	Thread int64 `bson:"_id"`
	Epoch  int64 `bson:"epoch"`
	// Version counts the changes that have taken effect.
	Version int64 `bson:"version"`
	// Changes are the latest of them, whose documents may still bear their id. None of those is below From.
	Changes []bson.ObjectID `bson:"changes"`
	From    int64           `bson:"from"`
	// Last is at least the highest sequence that counts.
	Last int64 `bson:"last"`
	// Sweep is the latest change that removed documents.
	Sweep bson.ObjectID `bson:"sweep"`
	// Deleted makes the head a tombstone.
	Deleted time.Time `bson:"deleted,omitempty"`
}

// view is a thread as one of its heads defines it.
type view struct {
	head
	records *mongo.Collection
	// live is false if the thread was never claimed or filled, or is deleted.
	live bool
}

func (b *Backend) view(ctx context.Context, thread int64) (view, error) {
	v := view{records: b.records}
	err := b.heads.FindOne(ctx, bson.M{"_id": thread}).Decode(&v.head)
	if errors.Is(err, mongo.ErrNoDocuments) {
		return v, nil
	}
	v.live = v.Deleted.IsZero()
	return v, err
}

// settledOrListed is the values of a document's change under which it has taken effect.
func (h head) settledOrListed() bson.A {
	values := bson.A{nil}
	for _, change := range h.Changes {
		values = append(values, change)
	}
	return values
}

// counting narrows a filter to the documents that count.
func (h head) counting(filter bson.M) bson.M {
	narrowed := bson.M{"thread": h.Thread, "version": bson.M{"$lte": h.Version}, "change": in(h.settledOrListed()), "swept": bson.M{"$ne": h.Sweep}}
	maps.Copy(narrowed, filter)
	return narrowed
}

// atOneMoment reads a thread. Later commits do not show in a view, but a sweep or a deletion tears it, and it is read again.
func atOneMoment[T any](ctx context.Context, b *Backend, thread int64, read func(context.Context, view) (T, error)) (result T, err error) {
	err = b.do(ctx, func(ctx context.Context) error {
		before, err := b.view(ctx, thread)
		for err == nil && before.live {
			found, failure := read(ctx, before)
			if failure != nil {
				return failure
			}
			sweep := before.Sweep
			if before, err = b.view(ctx, thread); err == nil && before.live && before.Sweep == sweep {
				result = found
				break
			}
		}
		return err
	})
	return result, err
}

// Fence implements checkpoints.Backend. Once it returns, no earlier claim's change can take effect.
func (b *Backend) Fence(ctx context.Context, claim checkpoints.Claim) error {
	return b.do(ctx, func(ctx context.Context) error {
		// A primary answers pings even while too few members keep up with it for a write to end.
		ctx, cancel := context.WithTimeout(ctx, 2*pingPatience)
		defer cancel()
		now, err := b.touch(ctx, claim.Thread, claim.Epoch)
		if err == nil && (now.Epoch != claim.Epoch || !now.Deleted.IsZero()) {
			return checkpoints.ErrFenced
		}
		return err
	})
}

// touch makes the head if need be, and raises its epoch to at least the given one.
func (b *Backend) touch(ctx context.Context, thread, epoch int64) (now head, err error) {
	update := bson.M{"$max": bson.M{"epoch": epoch}, "$setOnInsert": bson.M{"version": int64(0)}}
	how := options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)
	err = b.heads.FindOneAndUpdate(ctx, bson.M{"_id": thread}, update, how).Decode(&now)
	return now, err
}
