package mongo

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/cairn-server/cairn/checkpoints"
)

// partSize is the most data in one document. MongoDB's limit is 16 MiB.
const partSize = 1 << 20

var (
	present = bson.M{"$exists": true}
	absent  = bson.M{"$exists": false}
)

// document is a record, or a further part of one.
type document struct {
	Thread     int64            `bson:"thread"`
	Seq        int64            `bson:"seq"`
	Kind       checkpoints.Kind `bson:"kind"`
	Part       int              `bson:"part,omitempty"`
	Run        []byte           `bson:"run,omitempty"`
	Namespace  []byte           `bson:"namespace,omitempty"`
	Checkpoint []byte           `bson:"checkpoint,omitempty"`
	Retired    int64            `bson:"retired,omitempty"`
	Base       int64            `bson:"base,omitempty"`
	Size       int              `bson:"size,omitempty"`
	// Length is that of the record's data, in all its parts.
	Length int    `bson:"length,omitempty"`
	Data   []byte `bson:"data,omitempty"`

	// Version is the version of the head from which the document is visible, provided that Change
	// is absent or listed by the head.
	Version int64         `bson:"version"`
	Change  bson.ObjectID `bson:"change,omitempty"`
}

// documentsOf lays out records as the change that leads to next.
func documentsOf(records []checkpoints.Record, next head, change bson.ObjectID) (documents []document) {
	for _, r := range records {
		part := document{Thread: next.Thread, Seq: r.Seq, Version: next.Version, Change: change}
		first := part
		first.Kind, first.Retired, first.Base, first.Size = r.Kind, r.Retired, r.Base, r.Size
		first.Length, first.Data = len(r.Data), r.Data[:min(len(r.Data), partSize)]
		if r.HasKeys() {
			first.Run, first.Namespace, first.Checkpoint = r.Run[:], r.Namespace[:], r.Checkpoint[:]
		}
		documents = append(documents, first)
		for part.Data = range slices.Chunk(r.Data[len(first.Data):], partSize) {
			part.Part++
			documents = append(documents, part)
		}
	}
	return documents
}

func (d document) record() checkpoints.Record {
	r := checkpoints.Record{Seq: d.Seq, Kind: d.Kind, Retired: d.Retired, Base: d.Base, Size: d.Size, Data: d.Data, DataSize: d.Length}
	copy(r.Run[:], d.Run)
	copy(r.Namespace[:], d.Namespace)
	copy(r.Checkpoint[:], d.Checkpoint)
	return r
}

// salvage decodes a document without the fields that have a wrong type. The record then fails its
// hash check, and a restore can set it aside.
func salvage(raw bson.Raw) (d document) {
	fields, _ := raw.Elements()
	for _, field := range fields {
		if alone, err := bson.Marshal(bson.D{{Key: field.Key(), Value: field.Value()}}); err == nil {
			_ = bson.Unmarshal(alone, &d)
		}
	}
	return d
}

// each reads the documents that match filter and are visible at the view's head.
func (v view) each(ctx context.Context, filter bson.M, opts *options.FindOptionsBuilder, use func(document) error) error {
	cursor, err := v.records.Find(ctx, v.visible(filter), opts.SetBatchSize(10_000))
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	for cursor.Next(ctx) {
		var d document
		if err := cursor.Decode(&d); err != nil {
			d = salvage(cursor.Current)
			if d.Seq == 0 {
				return fmt.Errorf("%w: MongoDB document %s: %w", checkpoints.ErrDamaged, cursor.Current.Lookup("_id"), err)
			}
		}
		if err := use(d); err != nil {
			return err
		}
	}
	return cursor.Err()
}

// find returns whole records. A part that is missing leaves the data short, which its seal reveals.
func (v view) find(ctx context.Context, filter bson.M, opts *options.FindOptionsBuilder) (records []checkpoints.Record, err error) {
	filter["part"] = absent
	err = v.each(ctx, filter, opts, func(d document) error {
		records = append(records, d.record())
		return nil
	})
	for i := 0; i < len(records) && err == nil; i++ {
		if r := &records[i]; len(r.Data) == partSize && r.DataSize > partSize {
			parts := map[int][]byte{0: r.Data}
			err = v.each(ctx, bson.M{"seq": r.Seq, "part": present}, using(bySeq), func(d document) error {
				parts[d.Part] = d.Data
				return nil
			})
			r.Data = make([]byte, 0, len(parts)*partSize)
			for number := range len(parts) {
				r.Data = append(r.Data, parts[number]...)
			}
		}
	}
	return records, err
}

func using(index string) *options.FindOptionsBuilder { return options.Find().SetHint(index) }

func in[T any](values []T) bson.M { return bson.M{"$in": values} }

func binaries[T ~[16]byte](keys []T) [][]byte {
	list := make([][]byte, len(keys))
	for i, key := range keys {
		list[i] = key[:]
	}
	return list
}

// maxListed keeps a list of sequences in a query well under MongoDB's limit.
const maxListed = 50_000

// findSeqs returns those of the records that exist.
func (v view) findSeqs(ctx context.Context, seqs []int64) (records []checkpoints.Record, err error) {
	for some := range slices.Chunk(seqs, maxListed) {
		found, err := v.find(ctx, bson.M{"seq": in(some)}, using(bySeq))
		if err != nil {
			return nil, err
		}
		records = append(records, found...)
	}
	return records, nil
}
