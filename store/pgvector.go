package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/cairn-server/cairn/internal/db"
)

const (
	// pgvector's limits on dimensions.
	maxVectorDims      = 16000
	maxIndexedDims     = 2000
	maxHalfIndexedDims = 4000

	hnswPrefix    = "store_vectors_hnsw_"
	buildInterval = time.Minute
)

// pgvector is the extension as it is installed. Its schema need not be on the
// search path, so every type and operator is qualified.
type pgvector struct {
	schema    string // quoted
	dims      int
	indexType string // vector or halfvec; "" if HNSW cannot hold these vectors
	indexed   bool
}

func (v *pgvector) cast(array, to string) string {
	return fmt.Sprintf("(%s::%s.%s(%d))", array, v.schema, to, v.dims)
}

// distance is the negated inner product of a stored embedding and target.
func (v *pgvector) distance(as, target string) string {
	return fmt.Sprintf("(%s OPERATOR(%s.<#>) %s)", v.cast("embedding", as), v.schema, v.cast(target, as))
}

func hasCode(err error, codes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, pgErr.Code)
}

// pgvectorMissing reports whether err is about an unknown type, operator or schema, as it is after
// the extension has been dropped.
func pgvectorMissing(err error) bool { return hasCode(err, "42704", "42883", "3F000") }

func (p *Postgres) hnswName() string { return fmt.Sprint(hnswPrefix, p.generation) }

// detectPgvector looks up the installed extension and makes searches use it. It returns nil if
// there is none that can be used.
func (p *Postgres) detectPgvector(ctx context.Context) (*pgvector, error) {
	const query = `
		SELECT nspname,
			EXISTS (SELECT FROM pg_am WHERE amname = 'hnsw'),
			EXISTS (SELECT FROM pg_type WHERE typname = 'halfvec' AND typnamespace = extnamespace),
			EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass($1) AND indisvalid)
		FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace
		WHERE extname = 'vector' AND has_schema_privilege(n.oid, 'USAGE')`

	type installation struct {
		Schema                 string
		HNSW, Halfvec, Indexed bool
	}
	dims := p.index.Dims
	found, err := db.One(ctx, p.db, pgx.RowToStructByPos[installation], query, p.db.Qualify("cairn."+p.hnswName()))
	if errors.Is(err, pgx.ErrNoRows) || dims > maxVectorDims {
		p.pgvector.Store(nil)
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look for pgvector: %w", err)
	}
	extension := &pgvector{schema: pgx.Identifier{found.Schema}.Sanitize(), dims: dims, indexed: found.Indexed}
	if found.HNSW && dims <= maxIndexedDims {
		extension.indexType = "vector"
	} else if found.Halfvec && dims <= maxHalfIndexedDims {
		extension.indexType = "halfvec"
	}
	p.pgvector.Store(extension)
	return extension, nil
}

// maintainHNSW installs pgvector and builds this generation's index, as far as
// the database allows. Until then searches are exact.
func (p *Postgres) maintainHNSW(ctx context.Context) error {
	p.installPgvector(ctx)
	extension, err := p.detectPgvector(ctx)
	if err != nil || extension == nil || extension.indexed || extension.indexType == "" {
		return err
	}
	if err := p.buildHNSW(ctx, extension); err != nil {
		return fmt.Errorf("build the store's HNSW index: %w", err)
	}
	_, err = p.detectPgvector(ctx)
	return err
}

// installPgvector tries to create the extension. It may lack the privilege or lose a race with
// another replica, and neither is an error.
func (p *Postgres) installPgvector(ctx context.Context) {
	if p.pgvector.Load() != nil {
		return
	}
	const query = `SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector' AND installed_version IS NULL)`
	available, err := db.One(ctx, p.indexDB, pgx.RowTo[bool], query)
	if available {
		_, err = p.indexDB.Exec(ctx, `CREATE EXTENSION IF NOT EXISTS vector`)
	}
	if err != nil {
		slog.Debug("could not create the pgvector extension", "error", err)
	}
}

func (p *Postgres) buildHNSW(ctx context.Context, extension *pgvector) error {
	// Only one replica may start a build, because two concurrent builds that start together wait
	// for each other.
	const claimBuild = `UPDATE cairn.store_index SET build_after = now() + $2::interval WHERE generation = $1 AND build_after <= now()`
	turn, err := p.indexDB.Exec(ctx, claimBuild, p.generation, buildInterval)
	if err != nil || turn.RowsAffected() == 0 {
		return err
	}
	const lockNotAvailable = "55P03"
	if err := p.indexDB.Tx(ctx, func(tx db.Querier) error { return p.dropStaleHNSW(ctx, tx) }); hasCode(err, lockNotAvailable) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = p.indexDB.Exec(ctx, fmt.Sprintf(
		`CREATE INDEX CONCURRENTLY IF NOT EXISTS %s ON cairn.store_vectors USING hnsw (%s %s.%s_ip_ops) WHERE generation = %d`,
		p.hnswName(), extension.cast("embedding", extension.indexType), extension.schema, extension.indexType, p.generation))
	return err
}

// dropStaleHNSW drops the indexes of other generations and of builds that died. A running build
// holds the lock that this takes, so its index is safe.
func (p *Postgres) dropStaleHNSW(ctx context.Context, tx db.Querier) error {
	// The timeout is longer than deadlock_timeout, after which autovacuum releases its lock.
	const lock = `SET LOCAL lock_timeout = '2s'; LOCK cairn.store_vectors IN SHARE UPDATE EXCLUSIVE MODE`
	const query = `
		SELECT relname::text FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
		WHERE indrelid = 'cairn.store_vectors'::regclass AND starts_with(relname, $1) AND (relname <> $2 OR NOT indisvalid)`

	if _, err := tx.Exec(ctx, lock); err != nil {
		return err
	}
	names, err := db.All(ctx, tx, pgx.RowTo[string], query, hnswPrefix, p.hnswName())
	for i := 0; err == nil && i < len(names); i++ {
		_, err = tx.Exec(ctx, `DROP INDEX cairn.`+pgx.Identifier{names[i]}.Sanitize())
	}
	return err
}
