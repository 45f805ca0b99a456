package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/keyring"
)

// change is a put or delete that is ready to run.
type change struct {
	Op
	// The ETag is chosen here, so that a put that is retried after a lost reply recognizes its own
	// write and does not fail its condition.
	etag string
	// stored and valueIndex are the value as the row has it, perhaps encrypted.
	stored, valueIndex []byte
	generation         *int      // nil if the item is not embedded
	vectors            []float32 // all vectors, concatenated
}

// prepareWrites keeps each item's last write, embeds it and notes its ETag in
// results. Changes come in key order, so that batches cannot deadlock.
func (p *Postgres) prepareWrites(ctx context.Context, ops []Op, results []Result) ([]change, error) {
	last := map[string]int{}
	for i, op := range ops {
		if op.Kind == Put {
			results[i].ETag = uuid.Must(uuid.NewV7()).String()
		}
		if op.Writes() {
			last[op.name()] = i
		}
	}
	changes := make([]change, 0, len(last))
	for _, name := range slices.Sorted(maps.Keys(last)) {
		c := change{Op: ops[last[name]], etag: results[last[name]].ETag}
		var err error
		if c.stored, c.valueIndex, err = p.db.Seal(ctx, db.Document{Model: keyring.StoreItem, JSON: c.Value}); err != nil {
			return nil, err
		}
		changes = append(changes, c)
	}
	return changes, p.embedChanges(ctx, changes)
}

func (p *Postgres) write(ctx context.Context, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	fence := FenceOf(ctx)
	if fence == nil && len(changes) == 1 && changes[0].canGather() {
		_, err := p.puts.Do(ctx, changes[0])
		return err
	}
	apply := func(q db.Querier) error {
		for _, c := range changes {
			run := p.put
			if c.Kind == Delete {
				run = remove
			}
			if err := run(ctx, q, c); err != nil {
				return err
			}
		}
		// The items are locked by now, so a writer that takes over after this check also writes
		// them after this one.
		return fence.Check(ctx, q)
	}
	// Outside a transaction a statement may be retried, and a conditional delete
	// would fail the second time.
	if fence != nil || len(changes) > 1 || changes[0].Kind == Delete && changes[0].conditional() {
		return p.db.Tx(ctx, apply)
	}
	return apply(p.db)
}

// The arguments of both put statements are $1 namespace, $2 key, $3 etag,
// $4 generation, $5 vectors, $6 dims, $7 value, $8 value_index, $9 index_fields,
// $10 ttl, $11 the condition and $12 metadata.
const (
	currentModel = `($4::integer IS NULL OR $4 = (SELECT generation FROM cairn.store_index))`

	replaceContent = `etag = $3, generation = $4, value = $7, value_index = $8, index_fields = $9, metadata = $12,
		ttl = $10::interval, expires_at = now() + $10::interval, sweep_at = now() + $10::interval, updated_at = clock_timestamp()`

	// An expired item counts as absent, even if it has not been swept yet.
	keepCreation = `created_at = CASE WHEN stored.expires_at <= now() THEN excluded.created_at ELSE stored.created_at END`

	upsertItem = `
		INSERT INTO cairn.store_items AS stored
			(namespace, key, etag, generation, value, value_index, index_fields, metadata, ttl, expires_at, sweep_at, created_at, updated_at)
		SELECT $1::text[], $2::text, $3::uuid, $4::integer, $7::json, $8::jsonb, $9::text[], $12::jsonb, $10::interval, now() + $10, now() + $10, moment, moment
		FROM clock_timestamp() moment WHERE ` + currentModel + `
		ON CONFLICT (namespace, key) DO UPDATE SET ` + replaceContent + `, ` + keepCreation + `
		WHERE NOT $11::boolean OR stored.expires_at <= now() OR stored.etag = $3`

	replaceItem = `
		UPDATE cairn.store_items SET ` + replaceContent + `
		WHERE namespace = $1 AND key = $2 AND (etag = $3 OR ARRAY[etag::text, '*'] && $11::text[])
			AND ` + unexpired + ` AND ` + currentModel
)

// writeEmbedded runs a statement that writes one item's row, stores c's vectors
// along with it, and reports whether there was a row to write. A trigger drops
// the vectors that the row had before.
func (p *Postgres) writeEmbedded(ctx context.Context, q db.Querier, statement string, c change, more ...any) (bool, error) {
	query := `
		WITH item AS (` + statement + ` RETURNING etag, generation),
		vectors AS (
			INSERT INTO cairn.store_vectors (etag, generation, ordinal, embedding)
			SELECT etag, generation, n, ($5::real[])[(n - 1) * $6::integer + 1 : n * $6]
			FROM item, generate_series(1, cardinality($5::real[]) / $6::integer) n
			ON CONFLICT DO NOTHING
		)
		SELECT EXISTS (SELECT FROM item)`

	dims := 1
	if p.index != nil {
		dims = p.index.Dims
	}
	return db.One(ctx, q, pgx.RowTo[bool], query, append([]any{c.Namespace, c.Key, c.etag, c.generation, c.vectors, dims}, more...)...)
}

func (p *Postgres) put(ctx context.Context, q db.Querier, c change) error {
	statement, condition := upsertItem, any(c.IfNoneMatch != "")
	if c.IfMatch != nil {
		statement, condition = replaceItem, c.IfMatch
	}
	written, err := p.writeEmbedded(ctx, q, statement, c, c.stored, c.valueIndex, []string(c.Index), p.lifetime(c.Op), condition, []byte(c.Metadata))
	const programLimitExceeded = "54"
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(pgErr.Code, programLimitExceeded) {
		return invalid("value", "is more than PostgreSQL can hold: %s", pgErr.Message)
	}
	if err != nil || written {
		return err
	}
	if c.generation != nil {
		if err := p.checkGeneration(ctx, q); err != nil {
			return err
		}
	}
	return c.conditionFailed()
}

// lifetime is the TTL of a put, or nil for none.
func (p *Postgres) lifetime(op Op) *time.Duration {
	switch {
	case op.TTL != nil:
		return new(time.Duration(*op.TTL * float64(time.Minute)))
	case op.NoExpiry || p.ttl.Default == 0:
		return nil
	default:
		return &p.ttl.Default
	}
}

func remove(ctx context.Context, q db.Querier, c change) error {
	const query = `
		DELETE FROM cairn.store_items
		WHERE namespace = $1 AND key = $2 AND ($3::text[] IS NULL OR ARRAY[etag::text, '*'] && $3)
		RETURNING ` + unexpired

	removed, err := db.All(ctx, q, pgx.RowTo[bool], query, c.Namespace, c.Key, c.IfMatch)
	if err != nil {
		return err
	}
	// A conditional delete is in a transaction, which this error rolls back.
	if existed := slices.Contains(removed, true); c.IfMatch != nil && !existed || c.IfNoneMatch != "" && existed {
		return c.conditionFailed()
	}
	return nil
}

func (c change) conditionFailed() error {
	item := fmt.Sprintf("item %q in namespace %q", c.Key, strings.Join(c.Namespace, "."))
	if c.IfMatch != nil {
		return fault.New(fault.Precondition, "If-Match: %s has changed or does not exist", item)
	}
	return fault.New(fault.Precondition, "If-None-Match: %s already exists", item)
}
