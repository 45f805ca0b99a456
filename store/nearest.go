package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

// defaultMaxExactItems is the number of matching items up to which a search scores each one instead
// of using the HNSW index.
const defaultMaxExactItems = 2000

// searchNearest ranks items by their best vector, with unembedded items last. It needs a transaction.
//
// HNSW knows nothing of prefixes and filters, so it only proposes candidates.
// When too few of them match to fill the page, every matching item is scored.
func (p *Postgres) searchNearest(ctx context.Context, tx db.Querier, op Op, query []float32) ([]Hit, error) {
	if err := p.checkGeneration(ctx, tx); err != nil {
		return nil, err
	}
	extension := p.pgvector.Load()
	if extension != nil && extension.indexed {
		hits, err := p.searchHNSW(ctx, tx, op, query, extension)
		if err != nil || hits != nil {
			return hits, err
		}
	}
	return p.rank(ctx, tx, op, query, extension, nil)
}

// searchHNSW returns a full page, or nil if the search has to be exact.
func (p *Postgres) searchHNSW(ctx context.Context, tx db.Querier, op Op, query []float32, extension *pgvector) ([]Hit, error) {
	var args params
	where, err := searchCondition(op, &args)
	if err != nil {
		return nil, err
	}
	beyond := `SELECT true FROM cairn.store_items WHERE ` + where + ` LIMIT 1 OFFSET ` + args.add(p.maxExactItems, "bigint")
	if more, err := queryReplanned(ctx, tx, pgx.RowTo[bool], beyond, args); err != nil || len(more) == 0 {
		return nil, err
	}
	// HNSW misses the most neighbours at the far end of what it visits, so it visits
	// twice as many as are used.
	for _, wanted := range []int{100, 500} {
		if op.PageSize() > wanted-op.Offset {
			continue
		}
		etags, err := p.candidates(ctx, tx, query, extension, wanted, 2*wanted)
		if err != nil {
			return nil, err
		}
		if hits, err := p.rank(ctx, tx, op, query, extension, etags); err != nil || len(hits) == op.PageSize() {
			return hits, err
		}
	}
	return nil, nil
}

// candidates returns the ETags of the items that own the nearest vectors.
func (p *Postgres) candidates(ctx context.Context, tx db.Querier, query []float32, extension *pgvector, wanted, visited int) ([]string, error) {
	// The planner does not count the cost of reading long vectors, and would rather sort them all.
	if _, err := tx.Exec(ctx, fmt.Sprintf(`SET LOCAL enable_sort = off; SET LOCAL hnsw.ef_search = %d`, visited)); err != nil {
		return nil, err
	}
	nearest := fmt.Sprintf(`SELECT etag::text FROM cairn.store_vectors WHERE generation = %d ORDER BY %s LIMIT %d`,
		p.generation, extension.distance(extension.indexType, "$1::real[]"), wanted)
	etags, err := queryReplanned(ctx, tx, pgx.RowTo[string], nearest, params{query})
	if err == nil {
		_, err = tx.Exec(ctx, `SET LOCAL enable_sort = DEFAULT`)
	}
	return etags, err
}

// rank scores the matching items that have one of etags, or all if that is nil.
func (p *Postgres) rank(ctx context.Context, tx db.Querier, op Op, query []float32, extension *pgvector, etags []string) ([]Hit, error) {
	const ranking = `
		SELECT ` + itemColumns + `, (
			SELECT max(%s) FROM cairn.store_vectors v WHERE v.etag = item.etag AND v.generation = %d
		) AS score
		FROM cairn.store_items item WHERE %s
		ORDER BY score DESC NULLS LAST, ` + newestFirst

	var args params
	where, err := searchCondition(op, &args)
	if err != nil {
		return nil, err
	}
	target := args.add(query, "real[]")
	// The query is cast to float8, because with the type real the product of two small numbers is
	// an underflow error.
	cosine := `(SELECT sum(term) FROM (SELECT unnest(embedding) * unnest(` + target + `::float8[]) AS term) terms)`
	if extension != nil {
		cosine = "-" + extension.distance("vector", target)
	}
	if etags != nil {
		where += " AND generation IS NOT NULL AND etag = ANY (" + args.add(etags, "uuid[]") + ")"
	}
	statement := fmt.Sprintf(ranking, cosine, p.generation, where) + page(op, &args)
	hits, err := queryReplanned(ctx, tx, p.scanHits(op), statement, args)
	for _, hit := range hits {
		if hit.Score != nil {
			// Rounding can leave a score just outside [-1, 1]. Adding 0 turns -0 into 0.
			*hit.Score = max(-1, min(1, *hit.Score)) + 0
		}
	}
	return hits, err
}
