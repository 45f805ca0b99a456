package store

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// indexRecord is the row of store_index.
type indexRecord struct {
	Generation int
	Model      string
	Dims       int
	Fields     []string
	Reindexing bool
}

func (r indexRecord) sameModel(index *IndexOptions) bool {
	return r.Model == index.Model && r.Dims == index.Dims
}

// lockRecord locks and returns the row of store_index. If there is none, it creates one from the
// configured index.
func (p *Postgres) lockRecord(ctx context.Context, tx db.Querier) (indexRecord, error) {
	const query = `
		INSERT INTO cairn.store_index (generation, model, dims, fields) VALUES (1, $1, $2, $3)
		ON CONFLICT (only_row) DO UPDATE SET only_row = true
		RETURNING generation, model, dims, fields, reindexing`

	record, err := db.One(ctx, tx, pgx.RowToStructByPos[indexRecord], query, p.index.Model, p.index.Dims, p.index.Fields)
	p.generation = record.Generation
	return record, err
}

func (p *Postgres) startGeneration(ctx context.Context, tx db.Querier, reindexing bool) error {
	const query = `
		UPDATE cairn.store_index
		SET generation = generation + 1, model = $1, dims = $2, fields = $3, reindexing = $4, build_after = DEFAULT
		RETURNING generation`

	return tx.QueryRow(ctx, query, p.index.Model, p.index.Dims, p.index.Fields, reindexing).Scan(&p.generation)
}

// checkModel makes sure at start that the stored vectors suit the configured model.
func (p *Postgres) checkModel(ctx context.Context) error {
	if p.indexDB.ReadOnly() {
		// With another model the generation is 0, which has no vectors.
		const query = `SELECT coalesce(max(generation), 0) FROM cairn.store_index WHERE model = $1 AND dims = $2`
		return p.db.QueryRow(ctx, query, p.index.Model, p.index.Dims).Scan(&p.generation)
	}
	return p.db.Tx(ctx, func(tx db.Querier) error {
		record, err := p.lockRecord(ctx, tx)
		switch {
		case err != nil:
			return fmt.Errorf("read the store's index settings: %w", err)
		case record.Reindexing:
			return fmt.Errorf("the store's reindexing with %s has not finished: run `cairn reindex` to complete it", record.Model)
		case record.sameModel(p.index):
			if !slices.Equal(record.Fields, p.index.Fields) {
				slog.Warn("store.index.fields has changed; `cairn reindex` applies that to existing items", "was", record.Fields)
			}
			return nil
		}
		embedded, err := db.One(ctx, tx, pgx.RowTo[bool], `SELECT EXISTS (SELECT FROM cairn.store_vectors)`)
		if err != nil {
			return fmt.Errorf("look for stored vectors: %w", err)
		}
		if !embedded {
			return p.startGeneration(ctx, tx, false)
		}
		return fmt.Errorf("the store was embedded with %s (%d dimensions), but store.index names %s (%d dimensions): "+
			"run `cairn reindex` to embed it again, or restore the setting", record.Model, record.Dims, p.index.Model, p.index.Dims)
	})
}

// checkGeneration fails if the store has been reindexed since this replica started, so that the
// vectors of two models are never mixed.
func (p *Postgres) checkGeneration(ctx context.Context, q db.Querier) error {
	current, err := db.One(ctx, q, pgx.RowTo[int], `SELECT generation FROM cairn.store_index`)
	if err == nil && current != p.generation {
		return fault.New(fault.Unavailable, "the store's index has changed since this process started: restart it with the current store.index")
	}
	return err
}

// ReindexOptions adjusts Reindex.
type ReindexOptions struct {
	// All embeds every item again even if the settings are the same. It is for a model that has
	// changed but kept its name.
	All bool
	// Progress, if set, is called after each batch with this call's counts of items.
	Progress func(done, total int)
}

// Reindex embeds the items that lack vectors of index's model and fields. It
// keeps what it has done, so a call after an interrupted one does only the rest.
// Values, ETags, timestamps and TTLs stay as they are.
func Reindex(ctx context.Context, database *db.DB, index IndexOptions, options ReindexOptions) error {
	p, err := configure(database, Options{Index: &index})
	if err != nil {
		return err
	}
	// Test the model first, so that a broken one is noticed while the old vectors are still in use.
	if _, err := p.index.embed(ctx, []string{"test"}, false); err != nil {
		return err
	}
	err = database.Tx(ctx, func(tx db.Querier) error {
		record, err := p.lockRecord(ctx, tx)
		if err != nil {
			return err
		}
		if !record.sameModel(p.index) || !slices.Equal(record.Fields, p.index.Fields) || options.All && !record.Reindexing {
			return p.startGeneration(ctx, tx, true)
		}
		return nil
	})
	if err == nil {
		err = p.embedStale(ctx, options.Progress)
	}
	if err == nil {
		_, err = database.Exec(ctx, `UPDATE cairn.store_index SET reindexing = false WHERE generation = $1`, p.generation)
	}
	if err != nil {
		return fmt.Errorf("reindex the store: %w", err)
	}
	return p.maintainHNSW(ctx)
}

const staleItems = `cairn.store_items WHERE generation IS DISTINCT FROM $1 AND index_fields IS DISTINCT FROM '{}' AND ` + unexpired

func (p *Postgres) embedStale(ctx context.Context, progress func(done, total int)) error {
	const query = `
		SELECT namespace, key, etag::text, value AS document_value, index_fields FROM ` + staleItems + `
		AND (namespace, key) > ($2, $3) ORDER BY namespace, key LIMIT $4`

	total, err := db.One(ctx, p.db, pgx.RowTo[int], `SELECT count(*) FROM `+staleItems, p.generation)
	if err != nil {
		return err
	}
	scan := func(row pgx.CollectableRow) (c change, err error) {
		c.Kind = Put
		err = row.Scan(&c.Namespace, &c.Key, &c.etag, (*[]byte)(&c.Value), (*[]string)(&c.Index))
		return c, err
	}
	for done, after := 0, (Op{Namespace: []string{}}); ; {
		batch, err := queryReplanned(ctx, p.db, scan, query, params{p.generation, after.Namespace, after.Key, embedBatch})
		if err != nil || len(batch) == 0 {
			return err
		}
		if err := p.embedChanges(ctx, batch); err != nil {
			return err
		}
		if err := p.db.Tx(ctx, func(tx db.Querier) error { return p.attachVectors(ctx, tx, batch) }); err != nil {
			return err
		}
		done, after = done+len(batch), batch[len(batch)-1].Op
		if progress != nil {
			progress(done, max(done, total))
		}
	}
}

// attachVectors stores the vectors of a batch. It skips an item that was put again meanwhile, since
// the vectors are those of its old value.
func (p *Postgres) attachVectors(ctx context.Context, tx db.Querier, batch []change) error {
	const statement = `UPDATE cairn.store_items SET generation = $4 WHERE namespace = $1 AND key = $2 AND etag = $3 AND ` + currentModel
	for _, c := range batch {
		if _, err := p.writeEmbedded(ctx, tx, statement, c); err != nil {
			return err
		}
	}
	return p.checkGeneration(ctx, tx)
}
