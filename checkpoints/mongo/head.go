package mongo

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"log/slog"
	"maps"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/cairn-server/cairn/checkpoints"
)

// head is a thread's control document. It says who may change the thread, and which of its
// documents are visible.
type head struct {
	Thread int64 `bson:"_id"`
	Epoch  int64 `bson:"epoch"`
	// Version counts the changes that have taken effect.
	Version int64 `bson:"version"`
	// Changes lists the latest changes, whose documents may still carry their id. None of those
	// documents has a sequence below From.
	Changes []bson.ObjectID `bson:"changes"`
	From    int64           `bson:"from"`
	// Last is at least the highest visible sequence.
	Last int64 `bson:"last"`
	// Sweep is the latest change that removed documents.
	Sweep bson.ObjectID `bson:"sweep"`
	// Seal is the hash of the fields above.
	Seal []byte `bson:"seal"`
	// Deleted makes the head a tombstone, which has no other field.
	Deleted time.Time `bson:"deleted,omitempty"`
}

func (h head) sealed() head {
	var fields []byte
	for _, number := range [...]int64{h.Thread, h.Epoch, h.Version, h.From, h.Last} {
		fields = binary.BigEndian.AppendUint64(fields, uint64(number))
	}
	for _, id := range append([]bson.ObjectID{h.Sweep}, h.Changes...) {
		fields = append(fields, id[:]...)
	}
	sum := sha256.Sum256(fields)
	h.Seal = sum[:]
	return h
}

// openHead reports whether a document is a tombstone, or a head that matches its seal.
func openHead(stored bson.Raw) (h head, sound bool) {
	err := bson.Unmarshal(stored, &h)
	return h, err == nil && (h.Deleted.IsZero() && bytes.Equal(h.Seal, h.sealed().Seal) || !h.Deleted.IsZero() && h.Seal == nil)
}

// view is a thread as one of its heads defines it.
type view struct {
	head
	records *mongo.Collection
	// live is false if the thread was never claimed or filled, or is deleted.
	live bool
	// stored is the head's document, or nil if there is none.
	stored bson.Raw
	// problem is "missing" or "altered" if the head had to be rebuilt.
	problem string
}

func (b *Backend) view(ctx context.Context, thread int64) (v view, err error) {
	v.records = b.records
	if v.stored, err = rawOrNil(b.heads.FindOne(ctx, bson.M{"_id": thread})); err != nil {
		return v, err
	}
	if v.stored == nil {
		opts := options.FindOne().SetHint(bySeq).SetProjection(bson.M{"_id": 0, "seq": 1})
		if orphan, err := rawOrNil(b.records.FindOne(ctx, bson.M{"thread": thread}, opts)); orphan == nil {
			return v, err
		}
		// The thread's first commit may have come between the two reads.
		if v.stored, err = rawOrNil(b.heads.FindOne(ctx, bson.M{"_id": thread})); err != nil {
			return v, err
		}
	}
	var sound bool
	v.head, sound = openHead(v.stored)
	if !sound {
		v.problem = "altered"
		if v.stored == nil {
			v.problem = "missing"
		}
		v.head, err = b.rebuild(ctx, thread)
	}
	v.live = v.Deleted.IsZero()
	return v, err
}

func rawOrNil(result *mongo.SingleResult) (bson.Raw, error) {
	raw, err := result.Raw()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return nil, nil
	}
	return raw, err
}

// advance stores the next head, unless the head has changed since the view read it.
func (b *Backend) advance(ctx context.Context, v view, next head) (done bool, err error) {
	if v.stored == nil {
		if _, err = b.heads.InsertOne(ctx, next.sealed()); mongo.IsDuplicateKeyError(err) {
			return false, nil
		}
		return err == nil, err
	}
	unchanged := bson.M{"_id": next.Thread, "seal": absent, "deleted": bson.M{"$not": bson.M{"$type": "date"}}}
	if seal, err := v.stored.LookupErr("seal"); err == nil {
		unchanged = bson.M{"_id": next.Thread, "seal": bson.M{"$eq": seal}}
	}
	result, err := b.heads.ReplaceOne(ctx, unchanged, next.sealed())
	return err == nil && result.MatchedCount == 1, err
}

// settledOrListed returns the values of a document's change field that mean that it
// has taken effect.
func (h head) settledOrListed() bson.A {
	values := bson.A{nil}
	for _, change := range h.Changes {
		values = append(values, change)
	}
	return values
}

// visible narrows a filter to the documents that have taken effect. It excludes one that has lost
// its sequence, which a ledger will then report as missing.
func (h head) visible(filter bson.M) bson.M {
	narrowed := bson.M{
		"thread": h.Thread, "seq": bson.M{"$type": "number"},
		"version": bson.M{"$lte": h.Version}, "change": in(h.settledOrListed()), "swept": bson.M{"$ne": h.Sweep},
	}
	maps.Copy(narrowed, filter)
	return narrowed
}

// readSnapshot reads a consistent snapshot of a thread. Later commits do not show in a view, but a
// sweep or a deletion does, so the read is repeated after one.
func readSnapshot[T any](ctx context.Context, b *Backend, thread int64, read func(context.Context, view) (T, error)) (result T, err error) {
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
		// A primary answers pings even when too few members keep up for a write to finish, so the
		// write needs its own timeout.
		ctx, cancel := context.WithTimeout(ctx, 2*pingTimeout)
		defer cancel()
		return b.raiseEpoch(ctx, claim, true)
	})
}

// raiseEpoch sets the head's epoch to the claim's, and creates or repairs the head if necessary.
// With isNew, it fails if the claim already has records.
func (b *Backend) raiseEpoch(ctx context.Context, claim checkpoints.Claim, isNew bool) error {
	for {
		v, err := b.view(ctx, claim.Thread)
		switch {
		case err != nil:
			return err
		case !v.Deleted.IsZero():
			return checkpoints.ErrErased
		case v.Epoch > claim.Epoch, isNew && v.Epoch == claim.Epoch && v.Last > 0 && checkpoints.EpochOf(v.Last) == claim.Epoch:
			return checkpoints.AheadError{Epoch: v.Epoch}
		}
		next := v.head
		next.Thread, next.Epoch = claim.Thread, claim.Epoch
		done, err := b.advance(ctx, v, next)
		if done && v.problem != "" {
			slog.Warn("rebuilt a thread's head document in MongoDB from its records", "storage_key", claim.Thread, "problem", v.problem)
		}
		if done || err != nil {
			return err
		}
	}
}
