package importer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const itemsPerPage = 200

// database reads the tables of LangGraph's PostgresSaver and PostgresStore, in either language, and Aegra's beside them.
type database struct {
	pool *pgxpool.Pool
	// columns has "table.column", and "table.column type", for the tables on the search path.
	columns []string
	// key opens what the library's EncryptedSerializer wrote.
	key []byte
}

// OpenDatabase connects to a source, and checks that it is one.
func OpenDatabase(ctx context.Context, uri string, key []byte) (Source, error) {
	config, err := db.ParseURI(uri)
	if _, malformed := errors.AsType[*pgconn.ParseConfigError](err); malformed {
		// The parser's own message quotes the URI, and hides a password only where it expects one.
		return nil, errors.New("not a valid PostgreSQL URI: check its options, and percent-encode any special character in the password")
	}
	if err != nil {
		return nil, err
	}
	config.MaxConns = threadsAtOnce
	// Named statements do not survive a pooler.
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	d := &database{key: key}
	if d.pool, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		return nil, err
	}
	if err := d.survey(ctx); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *database) Close() { d.pool.Close() }

func (d *database) Limits() string {
	limits := "A database gives whole histories. It does not give runs, their events, or embeddings."
	if d.isAegra() {
		limits += "\nThis one is Aegra's, so only the threads that Aegra lists are read."
	}
	return limits
}

func (d *database) has(column string) bool { return slices.Contains(d.columns, column) }

func (d *database) survey(ctx context.Context) (err error) {
	const query = `
		SELECT unnest(ARRAY[name || '.' || attname, name || '.' || attname || ' ' || atttypid::regtype])
		FROM unnest($1::text[]) AS name JOIN pg_attribute ON attrelid = to_regclass(name) WHERE attnum > 0 AND NOT attisdropped`
	tables := []string{"checkpoints", "checkpoint_blobs", "checkpoint_writes", "store", "assistant", "assistant_versions", "thread", "thread_ttl", "crons"}
	if d.columns, err = readAll(ctx, d, pgx.RowTo[string], query, tables); err != nil {
		return err
	}
	switch {
	case d.has("checkpoints.thread_id uuid"):
		return errors.New("these are not the tables of PostgresSaver, but perhaps an Agent Server's own: import from that server's URL")
	case d.has("checkpoints.thread_id") && !d.has("checkpoints.checkpoint_id"):
		return errors.New("the checkpoints are those of ShallowPostgresSaver, which cannot be imported")
	case d.hasSaver() && (!d.has("checkpoint_blobs.blob") || !d.has("checkpoint_writes.blob")):
		return errors.New("there is a table checkpoints, but not PostgresSaver's checkpoint_blobs and checkpoint_writes")
	case !d.hasSaver() && !d.hasStore() && !d.isAegra():
		return errors.New("found no tables of PostgresSaver or PostgresStore; if they are in another schema, add search_path=NAME to the URI's query")
	}
	return nil
}

func (d *database) hasSaver() bool { return d.has("checkpoints.checkpoint_id") }

func (d *database) hasStore() bool { return d.has("store.prefix") || d.has("store.namespace_path") }

// read runs every query on the source, in a read-only transaction that sees one moment.
func (d *database) read(ctx context.Context, fn func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, d.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, fn)
}

func collect[T any](ctx context.Context, tx pgx.Tx, scan pgx.RowToFunc[T], query string, args ...any) ([]T, error) {
	rows, _ := tx.Query(ctx, query, args...) // the rows have its error too
	return pgx.CollectRows(rows, scan)
}

func readAll[T any](ctx context.Context, d *database, scan pgx.RowToFunc[T], query string, args ...any) (found []T, err error) {
	err = d.read(ctx, func(tx pgx.Tx) (err error) {
		found, err = collect(ctx, tx, scan, query, args...)
		return err
	})
	return found, err
}

func (d *database) threadNames(ctx context.Context) ([]string, error) {
	switch {
	case d.isAegra(): // some releases keep the checkpoints of a thread that was deleted
		return readAll(ctx, d, pgx.RowTo[string], `SELECT thread_id FROM thread`)
	case d.hasSaver():
		return readAll(ctx, d, pgx.RowTo[string], `SELECT DISTINCT thread_id FROM checkpoints`)
	}
	return nil, nil
}

func (d *database) thread(ctx context.Context, name string, visit func(thread) error) error {
	return d.read(ctx, func(tx pgx.Tx) error {
		var t thread
		if d.hasSaver() {
			if err := d.describeHistory(ctx, tx, name, &t); err != nil {
				return err
			}
		}
		exists, err := t.write != nil, error(nil)
		if d.isAegra() {
			exists, err = d.describeAegraThread(ctx, tx, name, &t)
		}
		if err != nil || !exists {
			return err
		}
		return visit(t)
	})
}

func (d *database) describeHistory(ctx context.Context, tx pgx.Tx, name string, t *thread) error {
	// Only writes with a negative index are ever overwritten.
	const query = `
		SELECT c.count, concat_ws(' ', c.count, c.newest, w.count, w.overwritable), (c.size + w.size + b.size)::bigint,
			(SELECT checkpoint->>'ts' FROM checkpoints WHERE thread_id = $1 ORDER BY checkpoint_id LIMIT 1), head.ts, head.metadata
		FROM (SELECT count(*), max(checkpoint_id) AS newest, coalesce(sum(pg_column_size(checkpoint) + pg_column_size(metadata)), 0) AS size
				FROM checkpoints WHERE thread_id = $1) c,
			(SELECT count(*), sum(('x' || left(encode(sha256(blob), 'hex'), 8))::bit(32)::int) FILTER (WHERE idx < 0) AS overwritable,
				coalesce(sum(pg_column_size(blob)), 0) AS size FROM checkpoint_writes WHERE thread_id = $1) w,
			(SELECT coalesce(sum(pg_column_size(blob)), 0) AS size FROM checkpoint_blobs WHERE thread_id = $1) b
		LEFT JOIN (SELECT checkpoint->>'ts' AS ts, metadata::text FROM checkpoints
			WHERE thread_id = $1 AND checkpoint_ns = '' ORDER BY checkpoint_id DESC LIMIT 1) head ON true`
	var count int64
	var first, last *string
	var metadata []byte
	if err := tx.QueryRow(ctx, query, name).Scan(&count, &t.version, &t.size, &first, &last, &metadata); err != nil || count == 0 {
		return err
	}
	t.hints = jsonx.AsObject(metadata)
	t.CreatedAt, t.UpdatedAt, t.StateUpdatedAt = timeOf(first), timeOf(last), timeOf(last)
	t.write = func(ctx context.Context, draft *draft) (string, error) {
		return copyHistory(ctx, draft, (&history{database: d, tx: tx, thread: name}).each)
	}
	return nil
}

// timeOf takes the present for a time that is missing or malformed.
func timeOf(text *string) time.Time {
	if text != nil {
		if moment, err := time.Parse(time.RFC3339, *text); err == nil {
			return moment
		}
	}
	return time.Now()
}

func (d *database) items(ctx context.Context, visit func([]item) error) error {
	if !d.hasStore() {
		return nil
	}
	// Python's store goes on serving an item past its TTL until its sweeper deletes it, and many deployments never start the sweeper.
	path, separator, served := "prefix", ".", "true"
	// The JavaScript store names the column otherwise, joins labels with colons, and hides what has expired.
	if !d.has("store.prefix") {
		path, separator = "namespace_path", ":"
		if d.has("store.expires_at") {
			served = "coalesce(expires_at > now(), true)"
		}
	}
	expires, minutes := "NULL::timestamptz", "NULL"
	if d.has("store.ttl_minutes") {
		minutes = "nullif(ttl_minutes, 0)"
	}
	if d.has("store.expires_at") {
		expires = "expires_at"
	}
	query := fmt.Sprintf(`
		SELECT %[1]s, key, value::text, coalesce(created_at, 'epoch'), coalesce(updated_at, 'epoch'),
			CASE WHEN %[2]s IS NOT NULL THEN coalesce(%[3]s, nullif(greatest(extract(epoch FROM %[2]s - least(updated_at, now())) / 60, 0), 0), 1)::float8 END
		FROM store WHERE (%[1]s, key) >= ($1, $2) AND ($3 OR (%[1]s, key) <> ($1, $2)) AND %[5]s
		ORDER BY %[1]s, key LIMIT %[4]d`, path, expires, minutes, itemsPerPage, served)
	var lastPath, lastKey string
	scan := func(row pgx.CollectableRow) (it item, err error) {
		var value string
		err = row.Scan(&lastPath, &lastKey, &value, &it.CreatedAt, &it.UpdatedAt, &it.TTLMinutes)
		it.Namespace, it.Key, it.Value, it.ttlKnown = strings.Split(lastPath, separator), lastKey, jsonx.Encode(json.RawMessage(value)), true
		it.owner = d.aegraOwner(it.Namespace)
		return it, err
	}
	for first := true; ; first = false {
		page, err := readAll(ctx, d, scan, query, lastPath, lastKey, first)
		if err != nil || len(page) == 0 {
			return err
		}
		if err := visit(page); err != nil {
			return err
		}
	}
}
