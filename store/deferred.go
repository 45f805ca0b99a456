package store

import (
	"context"
	"fmt"
	"iter"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/batch"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// deferred says how to read a hit's value when it is needed.
type deferred struct {
	search *deferringSearch
	// namespace is the namespace as it is stored. A view such as OwnedBy shows a different one.
	namespace []string
	size      int
	// admits, if set, decides whether the item is still returned once its current
	// value has been read.
	admits func(Item) bool
}

// deferringSearch is what the deferred hits of one search have in common.
type deferringSearch struct {
	db *db.DB
	op Op
}

// scanHits returns a row scanner that keeps the first batch.MaxBytes of values, and defers the rest
// if the search allows it.
func (p *Postgres) scanHits(op Op) pgx.RowToFunc[Hit] {
	if !op.DeferValues {
		return scanHit
	}
	search, total := &deferringSearch{p.db, op}, 0
	return func(row pgx.CollectableRow) (Hit, error) {
		hit, err := scanHit(row)
		total += len(hit.Value)
		if total > batch.MaxBytes {
			hit.deferred = &deferred{search: search, namespace: hit.Namespace, size: len(hit.Value)}
			hit.Value = nil
		}
		return hit, err
	}
}

// Unloaded returns the hit without the value that WithValues has read, to free its memory. The item
// may change before it is read again, so admits is then asked whether to return it.
func (h Hit) Unloaded(admits func(Item) bool) Hit {
	if h.deferred != nil {
		again := *h.deferred
		again.admits = admits
		h.deferred, h.Value = &again, nil
	}
	return h
}

// WithValues yields a search's hits, and reads their deferred values a batch at a time. It holds no connection
// while its consumer runs. An item that was deleted, or stopped matching, before its turn came is left out.
func WithValues(ctx context.Context, hits []Hit) iter.Seq2[Hit, error] {
	size := func(hit Hit) int {
		if hit.deferred == nil {
			return 0
		}
		return hit.deferred.size
	}
	return func(yield func(Hit, error) bool) {
		for part := range batch.Split(hits, size) {
			loaded, err := load(ctx, part)
			if err != nil {
				yield(Hit{}, fmt.Errorf("read the store: %w", err))
				return
			}
			for _, hit := range loaded {
				if !yield(hit, nil) {
					return
				}
			}
		}
	}
}

// storedName identifies an item, in the JSON that the statement takes.
type storedName struct {
	Namespace []string `json:"namespace"`
	Key       string   `json:"key"`
}

func (n storedName) String() string { return string(jsonx.Encode(n)) }

func load(ctx context.Context, hits []Hit) ([]Hit, error) {
	wanted := map[*deferringSearch][]storedName{}
	for _, hit := range hits {
		if d := hit.deferred; d != nil {
			wanted[d.search] = append(wanted[d.search], storedName{d.namespace, hit.Key})
		}
	}
	current := map[string]Item{}
	for search, names := range wanted {
		found, err := search.read(ctx, names)
		if err != nil {
			return nil, err
		}
		for _, hit := range found {
			current[storedName{hit.Namespace, hit.Key}.String()] = hit.Item
		}
	}
	loaded := make([]Hit, 0, len(hits))
	for _, hit := range hits {
		if d := hit.deferred; d != nil {
			item, found := current[storedName{d.namespace, hit.Key}.String()]
			item.Namespace = hit.Namespace
			if !found || d.admits != nil && !d.admits(item) {
				continue
			}
			hit.Item = item
		}
		loaded = append(loaded, hit)
	}
	return loaded, nil
}

// read returns those of the named items that the search still selects.
func (s *deferringSearch) read(ctx context.Context, names []storedName) ([]Hit, error) {
	var args params
	where, err := searchCondition(s.op, &args)
	if err != nil {
		return nil, err
	}
	// The LIMIT makes the planner do one index lookup for each name.
	query := `
		SELECT ` + itemColumns + `, NULL::float8
		FROM json_to_recordset(` + args.add([]byte(jsonx.Encode(names)), "json") + `) AS wanted (namespace text[], key text)
		CROSS JOIN LATERAL (
			SELECT value, created_at, updated_at, etag, ttl, metadata FROM cairn.store_items
			WHERE namespace = wanted.namespace AND key = wanted.key AND ` + where + ` LIMIT 1
		) item`
	return queryReplanned(ctx, s.db, scanHit, query, args)
}
