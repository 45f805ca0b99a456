package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const (
	itemColumns = `namespace, key, value AS document_value, created_at, updated_at, etag::text, ttl IS NOT NULL, metadata`
	newestFirst = `updated_at DESC, namespace, key`

	// indexedDepth is the longest prefix that has a store_items_newest index.
	indexedDepth = 3
)

// read answers the ops that do not write.
func (p *Postgres) read(ctx context.Context, ops []Op, queries map[string][]float32, results []Result) error {
	reads := 0
	for _, op := range ops {
		if !op.Writes() {
			reads++
		}
	}
	if reads <= 1 && len(queries) == 0 {
		return p.answer(ctx, p.db, ops, queries, results)
	}
	// One snapshot, so that another batch's writes show in all answers or in none.
	inSnapshot := func(tx db.Querier) error {
		if _, err := tx.Exec(ctx, `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY`); err != nil {
			return err
		}
		return p.answer(ctx, tx, ops, queries, results)
	}
	err := p.db.Tx(ctx, inSnapshot)
	if len(queries) > 0 && pgvectorMissing(err) {
		p.pgvector.Store(nil)
		err = p.db.Tx(ctx, inSnapshot)
	}
	return err
}

func (p *Postgres) answer(ctx context.Context, q db.Querier, ops []Op, queries map[string][]float32, results []Result) (err error) {
	for i, op := range ops {
		switch query := queries[op.Query]; {
		case op.Kind == Get:
			results[i].Item, err = get(ctx, q, op, false)
		case op.Kind == Search && query != nil:
			results[i].Items, err = p.searchNearest(ctx, q, op, query)
		case op.Kind == Search:
			results[i].Items, err = p.searchNewest(ctx, q, op)
		case op.Kind == ListNamespaces:
			results[i].Namespaces, err = listNamespaces(ctx, q, op)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func scanHit(row pgx.CollectableRow) (hit Hit, err error) {
	err = row.Scan(&hit.Namespace, &hit.Key, (*[]byte)(&hit.Value), &hit.CreatedAt, &hit.UpdatedAt, &hit.ETag, &hit.expires, (*[]byte)(&hit.Metadata), &hit.Score)
	hit.CreatedAt, hit.UpdatedAt = hit.CreatedAt.UTC(), hit.UpdatedAt.UTC()
	return hit, err
}

func get(ctx context.Context, q db.Querier, op Op, refresh bool) (*Item, error) {
	const named = `namespace = $1 AND key = $2 AND ` + unexpired
	query := `SELECT ` + itemColumns + `, NULL::float8 FROM cairn.store_items WHERE ` + named
	if refresh {
		query = `WITH refreshed AS (UPDATE cairn.store_items SET ` + restartTTL + ` WHERE ttl IS NOT NULL AND ` + named + `) ` + query
	}
	hits, err := db.All(ctx, q, scanHit, query, op.Namespace, op.Key)
	if err != nil || len(hits) == 0 {
		return nil, err
	}
	return &hits[0].Item, nil
}

// queryReplanned runs a statement that is planned again for each set of arguments. A cached plan
// that suits one prefix or filter can be a full scan for the next.
func queryReplanned[T any](ctx context.Context, q db.Querier, scan pgx.RowToFunc[T], query string, args params) ([]T, error) {
	return db.All(ctx, q, scan, query, append([]any{pgx.QueryExecModeCacheDescribe}, args...)...)
}

func (p *Postgres) searchNewest(ctx context.Context, q db.Querier, op Op) ([]Hit, error) {
	var args params
	where, err := searchCondition(op, &args)
	if err != nil {
		return nil, err
	}
	query := `SELECT ` + itemColumns + `, NULL::float8 FROM cairn.store_items WHERE ` + where + ` ORDER BY ` + newestFirst + page(op, &args)
	return queryReplanned(ctx, q, p.scanHits(op), query, args)
}

// searchCondition is the condition for the items that a search may return.
func searchCondition(op Op, args *params) (string, error) {
	terms, err := filterSQL(op.Filter, args)
	terms = append(terms, unexpired)
	for _, key := range slices.Sorted(maps.Keys(op.Having)) {
		member := args.add(jsonx.ForIndex(jsonx.Object{key: op.Having[key]}.JSON()), "jsonb")
		terms = append(terms, "(value_index @> "+member+" OR metadata @> "+member+")")
	}
	prefix := op.NamespacePrefix
	if depth := min(len(prefix), indexedDepth); depth > 0 {
		terms = append(terms, fmt.Sprintf("cardinality(namespace) >= %[1]d AND namespace[1:%[1]d] = %s", depth, args.add(prefix[:depth], "text[]")))
	}
	if len(prefix) > indexedDepth {
		terms = append(terms, "namespace >= "+args.add(prefix, "text[]"), "namespace < "+args.add(prefixUpperBound(prefix), "text[]"))
	}
	return strings.Join(terms, " AND "), err
}

// prefixUpperBound returns the first namespace after all that begin with prefix. It relies on
// labels not containing NUL.
func prefixUpperBound(prefix []string) []string {
	past := slices.Clone(prefix)
	past[len(past)-1] += "\x01"
	return past
}

func page(op Op, args *params) string {
	return " LIMIT " + args.add(op.PageSize(), "bigint") + " OFFSET " + args.add(op.Offset, "bigint")
}
