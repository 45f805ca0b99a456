package mongo

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/cairn-server/cairn/checkpoints"
)

// Find implements checkpoints.Backend.
func (b *Backend) Find(ctx context.Context, thread int64, filter checkpoints.Filter) ([]checkpoints.Record, error) {
	return readSnapshot(ctx, b, thread, func(ctx context.Context, v view) ([]checkpoints.Record, error) {
		return v.search(ctx, filter, bson.M{})
	})
}

// between adds the bounds that are not zero.
func between(match bson.M, field string, from, below int64) {
	bounds := bson.M{}
	if from != 0 {
		bounds["$gte"] = from
	}
	if below != 0 {
		bounds["$lt"] = below
	}
	if len(bounds) > 0 {
		match[field] = bounds
	}
}

// search returns the records that pass the filter and match, newest first.
func (v view) search(ctx context.Context, filter checkpoints.Filter, match bson.M) ([]checkpoints.Record, error) {
	between(match, "seq", filter.From, filter.Below)
	if len(filter.Seqs) > 0 {
		match["$and"] = bson.A{bson.M{"seq": in(filter.Seqs)}}
	}
	between(match, "size", int64(filter.MinSize), int64(filter.MaxSize+min(filter.MaxSize, 1)))
	if len(filter.Kinds) > 0 {
		match["kind"] = in(filter.Kinds)
	}
	if len(filter.Runs) > 0 {
		match["run"] = in(binaries(filter.Runs))
	}
	index := bySeq
	if filter.Namespace != (checkpoints.Key{}) {
		match["namespace"] = filter.Namespace[:]
		if slices.Equal(filter.Kinds, []checkpoints.Kind{checkpoints.KindCheckpoint}) {
			index = byNamespace
		}
	}
	opts := options.Find()
	if filter.WithoutData {
		opts.SetProjection(bson.M{"data": 0})
	}
	if len(filter.Checkpoints) == 0 {
		return v.find(ctx, match, opts.SetHint(index).SetSort(bson.M{"seq": -1}).SetLimit(int64(filter.Limit)))
	}
	// This index gives no order, and MongoDB bounds the memory for sorting.
	match["checkpoint"] = in(binaries(filter.Checkpoints))
	records, err := v.find(ctx, match, opts.SetHint(byID))
	slices.SortFunc(records, func(a, b checkpoints.Record) int { return cmp.Compare(b.Seq, a.Seq) })
	return records[:min(cmp.Or(filter.Limit, len(records)), len(records))], err
}

// Checkpoints implements checkpoints.Backend.
func (b *Backend) Checkpoints(ctx context.Context, thread int64, page checkpoints.Page) ([]checkpoints.Record, error) {
	return readSnapshot(ctx, b, thread, func(ctx context.Context, v view) (records []checkpoints.Record, err error) {
		filter := checkpoints.Filter{Kinds: []checkpoints.Kind{checkpoints.KindCheckpoint}, Namespace: page.Namespace, Below: page.Below, Limit: page.Limit}
		if page.Checkpoint != (checkpoints.Key{}) {
			filter.Checkpoints = []checkpoints.Key{page.Checkpoint}
		}
		for filter.Limit > 0 {
			versions, err := v.search(ctx, filter, bson.M{"retired": absent})
			if err != nil || len(versions) == 0 {
				return records, err
			}
			current, writes, err := v.currentWithWrites(ctx, versions)
			records = slices.Concat(records, current, writes)
			if err != nil || len(versions) < filter.Limit {
				return records, err
			}
			filter.Below, filter.Limit = versions[len(versions)-1].Seq, filter.Limit-len(current)
		}
		return records, nil
	})
}

// currentWithWrites returns those of the checkpoint records that no later one replaces, and their task writes.
func (v view) currentWithWrites(ctx context.Context, versions []checkpoints.Record) (current, writes []checkpoints.Record, err error) {
	type place [2]checkpoints.Key
	at := func(r checkpoints.Record) place { return place{r.Namespace, r.Checkpoint} }
	var filter checkpoints.Filter
	for _, r := range versions {
		filter.Checkpoints = append(filter.Checkpoints, r.Checkpoint)
	}
	others, err := v.search(ctx, filter, bson.M{"retired": absent, "seq": bson.M{"$type": "number", "$nin": seqsOf(versions)}})
	newest, shown := map[place]int64{}, map[place]bool{}
	for _, r := range slices.Concat(versions, others) {
		if r.Kind == checkpoints.KindCheckpoint {
			newest[at(r)] = max(newest[at(r)], r.Seq)
		}
	}
	for _, r := range versions {
		if newest[at(r)] == r.Seq {
			current = append(current, r)
			shown[at(r)] = true
		}
	}
	return current, slices.DeleteFunc(others, func(r checkpoints.Record) bool { return r.Kind != checkpoints.KindWrites || !shown[at(r)] }), err
}

// Chains implements checkpoints.Backend.
func (b *Backend) Chains(ctx context.Context, thread int64, values []int64) ([]checkpoints.Record, error) {
	return readSnapshot(ctx, b, thread, func(ctx context.Context, v view) ([]checkpoints.Record, error) {
		wanted, err := v.findSeqs(ctx, slices.Compact(slices.Sorted(slices.Values(values))))
		if err != nil {
			return nil, err
		}
		seqs, err := v.basesOf(ctx, wanted)
		if err != nil {
			return nil, err
		}
		bases, err := v.findSeqs(ctx, seqs)
		return append(wanted, bases...), err
	})
}

// basesOf follows the values' chains, and ends even if damage has made a loop. A base is usually a little
// older than its value, so it reads the links in growing windows. $graphLookup would make a query for each.
func (v view) basesOf(ctx context.Context, values []checkpoints.Record) (seqs []int64, err error) {
	links, taken, open := map[int64]int64{}, map[int64]bool{0: true}, map[int64]bool{}
	for _, value := range values {
		taken[value.Seq], open[value.Base] = true, true
	}
	for window := int64(128); ; window = min(4*window, 8192) {
		for _, seq := range slices.Collect(maps.Keys(open)) {
			for delete(open, seq); !taken[seq]; seq = links[seq] {
				if _, known := links[seq]; !known {
					open[seq] = true
					break
				}
				seqs = append(seqs, seq)
				taken[seq] = true
			}
		}
		if len(open) == 0 {
			return seqs, nil
		}
		newest := slices.Max(slices.Collect(maps.Keys(open)))
		// If it is missing, its chain ends here.
		links[newest] = 0
		opts := using(bySeq).SetSort(bson.M{"seq": -1}).SetLimit(window).SetProjection(bson.M{"_id": 0, "seq": 1, "base": 1})
		err := v.each(ctx, bson.M{"kind": checkpoints.KindValue, "seq": bson.M{"$lte": newest}}, opts, func(d document) error {
			links[d.Seq] = d.Base
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
}

// Usage implements checkpoints.Backend.
func (b *Backend) Usage(ctx context.Context, thread int64) (checkpoints.Usage, error) {
	return readSnapshot(ctx, b, thread, func(ctx context.Context, v view) (usage checkpoints.Usage, err error) {
		cursor, err := v.records.Aggregate(ctx, bson.A{bson.M{"$match": v.visible(nil)}, bson.M{"$group": bson.M{
			"_id": "$kind", "count": bson.M{"$sum": bson.M{"$cond": bson.A{"$retired", 0, 1}}},
			"bytes": bson.M{"$sum": "$length"}, "content": bson.M{"$sum": "$size"},
		}}}, options.Aggregate().SetHint(bySeq))
		if err != nil {
			return usage, err
		}
		var totals []struct {
			Kind                  checkpoints.Kind `bson:"_id"`
			Count, Bytes, Content int64
		}
		err = cursor.All(ctx, &totals)
		for _, total := range totals {
			switch total.Kind {
			case checkpoints.KindCheckpoint:
				usage.Checkpoints, usage.CheckpointBytes = total.Count, total.Bytes
			case checkpoints.KindWrites:
				usage.Writes, usage.WriteBytes = total.Count, total.Bytes
			case checkpoints.KindValue:
				usage.Values, usage.ValueBytes, usage.ContentBytes = total.Count, total.Bytes, total.Content
			}
		}
		return usage, err
	})
}
