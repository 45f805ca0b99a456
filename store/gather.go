package store

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// When many single gets or puts arrive at once, they share one statement. BenchmarkGather measures
// the gain, and TestGatheredCallsDoWhatSingleOnesDo checks that both paths agree.

// maxGatheredBytes keeps a large, slow put from delaying the others in its group.
const maxGatheredBytes = 16 << 10

func (p *Postgres) setUpGathering() {
	p.gets.Together, p.puts.Together = p.getMany, p.putMany
	p.gets.Alone = func(ctx context.Context, op Op) (*Item, error) { return get(ctx, p.db, op, false) }
	p.puts.Alone = func(ctx context.Context, c change) (struct{}, error) { return struct{}{}, p.put(ctx, p.db, c) }
}

// getOne reads one item, and restarts its TTL if the op asks for that. Without a default TTL most
// items have none, so it first tries the plain read, which can be gathered.
func (p *Postgres) getOne(ctx context.Context, op Op) (*Item, error) {
	refresh := p.refreshes(op)
	if !refresh || p.ttl.Default == 0 {
		if item, err := p.gets.Do(ctx, op); err != nil || item == nil || !refresh || !item.expires {
			return item, err
		}
	}
	return get(ctx, p.db, op, true)
}

// canGather reports whether putMany can make the change.
func (c change) canGather() bool {
	return c.Kind == Put && !c.conditional() && c.generation == nil && c.Index == nil && c.Metadata == nil && len(c.Value) <= maxGatheredBytes
}

var arrayEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// arrayText formats a namespace as a text[] literal. Namespaces cannot be passed as a
// two-dimensional array, whose rows must all have the same length.
func arrayText(namespace []string) string {
	quoted := make([]string, len(namespace))
	for i, label := range namespace {
		quoted[i] = `"` + arrayEscapes.Replace(label) + `"`
	}
	return "{" + strings.Join(quoted, ",") + "}"
}

func (p *Postgres) getMany(ctx context.Context, ops []Op) ([]*Item, error) {
	// The subqueries hide the arrays' length from the planner, so that one cached plan serves every
	// call. The score column carries the hit's index in ops.
	const query = `
		SELECT item.*, (place - 1)::float8 FROM unnest((SELECT $1::text[]), (SELECT $2::text[])) WITH ORDINALITY wanted (labels, name, place),
		LATERAL (SELECT ` + itemColumns + ` FROM cairn.store_items WHERE namespace = labels::text[] AND key = name AND ` + unexpired + ` OFFSET 0) item`
	namespaces, keys := make([]string, len(ops)), make([]string, len(ops))
	for i, op := range ops {
		namespaces[i], keys[i] = arrayText(op.Namespace), op.Key
	}
	rows, err := p.db.Query(ctx, query, namespaces, keys)
	if err != nil {
		return nil, err
	}
	hits, err := pgx.CollectRows(rows, scanHit)
	items := make([]*Item, len(ops))
	for i, hit := range hits {
		items[int(*hit.Score)] = &hits[i].Item
	}
	return items, err
}

func (p *Postgres) putMany(ctx context.Context, changes []change) ([]struct{}, error) {
	const query = `
		INSERT INTO cairn.store_items AS stored (namespace, key, etag, value, value_index, ttl, expires_at, sweep_at, created_at, updated_at)
		SELECT labels::text[], key, etag::uuid, value::json, value_index::jsonb, ttl, now() + ttl, now() + ttl, moment, moment
		FROM clock_timestamp() moment,
			unnest((SELECT $1::text[]), (SELECT $2::text[]), (SELECT $3::text[]), (SELECT $4::text[]), (SELECT $5::text[]), (SELECT $6::interval[]))
				put (labels, key, etag, value, value_index, ttl)
		ON CONFLICT (namespace, key) DO UPDATE SET etag = excluded.etag, generation = NULL, value = excluded.value, value_index = excluded.value_index,
			index_fields = NULL, metadata = NULL, ttl = excluded.ttl, expires_at = excluded.expires_at, sweep_at = excluded.sweep_at, updated_at = clock_timestamp(),
			` + keepCreation
	done := make([]struct{}, len(changes))
	// Every writer locks in key order, to avoid deadlocks. If an item is put twice,
	// the last put wins.
	slices.Reverse(changes)
	byName := func(a, b change) int {
		return cmp.Or(slices.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Key, b.Key))
	}
	slices.SortStableFunc(changes, byName)
	var namespaces, keys, etags, values, indexes []string
	var lifetimes []*time.Duration
	for _, c := range slices.CompactFunc(changes, func(a, b change) bool { return byName(a, b) == 0 }) {
		namespaces = append(namespaces, arrayText(c.Namespace))
		keys = append(keys, c.Key)
		etags = append(etags, c.etag)
		values = append(values, string(c.stored))
		indexes = append(indexes, string(c.valueIndex))
		lifetimes = append(lifetimes, p.lifetime(c.Op))
	}
	_, err := p.db.Exec(ctx, query, namespaces, keys, etags, values, indexes, lifetimes)
	return done, err
}
