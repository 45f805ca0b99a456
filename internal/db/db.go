// Package db connects Cairn to PostgreSQL. Its pool knows the schema, retries through short outages
// and works behind a transaction-mode pooler.
//
// SQL is written against the schema "cairn", as in cairn.threads, and is rewritten when another is
// configured. A search_path would not survive a pooler.
package db

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/cairn-server/cairn/internal/keyring"
)

const (
	defaultSchema    = "cairn"
	defaultMaxConns  = 20
	minServerVersion = 15
)

var schemaName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,62}$`)

// Querier runs statements, on the pool or inside a transaction.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Options says which database to open. Zero values mean the defaults.
type Options struct {
	URI      string
	Schema   string
	MaxConns int
	// Keys encrypt and decrypt each Secret and Document.
	Keys *keyring.Keyring
	// RequireWritable refuses a server that is read-only. Without it, such a server is used if no other answers.
	RequireWritable bool
	// ReadOnly tells the DB's users to write nothing, and has PostgreSQL refuse it if they do.
	// Behind a pooler it cannot refuse, because the setting would pass to the pooler's other clients.
	ReadOnly bool
}

// DB is a connection pool. Its own Exec, Query and QueryRow try once.
type DB struct {
	qualified
	pools *pools
	// share is nil unless Share made this DB.
	share    *share
	readOnly bool
}

// Open connects and checks the server's version.
func Open(ctx context.Context, opts Options) (*DB, error) {
	if opts.Schema == "" {
		opts.Schema = defaultSchema
	}
	if !schemaName.MatchString(opts.Schema) {
		return nil, fmt.Errorf("schema name %q: use up to 63 lower-case letters, digits and underscores", opts.Schema)
	}
	config, err := ParseURI(opts.URI)
	if err != nil {
		return nil, fmt.Errorf("read the PostgreSQL URI: %w", err)
	}
	if opts.MaxConns > 0 {
		config.MaxConns = int32(min(opts.MaxConns, 10_000))
	} else if !strings.Contains(opts.URI, "pool_max_conns") {
		config.MaxConns = defaultMaxConns
	}
	// After a failover, connections may stop answering without being closed.
	config.PingTimeout = 3 * time.Second
	asked := config.ConnConfig.ValidateConnect
	if opts.RequireWritable || asked == nil {
		config.ConnConfig.ValidateConnect = onlyWritable(asked)
	}
	pooled, err := probe(ctx, config.ConnConfig)
	if errors.Is(err, errReadOnly) && !opts.RequireWritable {
		config.ConnConfig.ValidateConnect = asked
		pooled, err = probe(ctx, config.ConnConfig)
	}
	if err != nil {
		return nil, err
	}
	if pooled {
		// Avoid named prepared statements, which live on one server connection, since a pooler may
		// hand out any connection.
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	} else if opts.ReadOnly {
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, `SET default_transaction_read_only = on`)
			return err
		}
	}
	pools, err := newPools(ctx, config, pooled)
	if err != nil {
		return nil, fmt.Errorf("connect to PostgreSQL: %w", err)
	}
	d := &DB{qualified: qualified{inner: pools, schema: opts.Schema, keys: opts.Keys}, pools: pools, readOnly: opts.ReadOnly}
	d.replacer = &replacer{db: d}
	opts.Keys.UseTable(keyTable{d})
	return d, nil
}

// probe checks the server's version and encoding, and reports whether the connection goes through a
// pooler. A pooler announces a process id that differs from the server's.
func probe(ctx context.Context, config *pgx.ConnConfig) (pooled bool, err error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return false, fmt.Errorf("connect to PostgreSQL: %w", err)
	}
	defer func() { _ = conn.Close(ctx) }()
	var pid uint32
	var version, encoding string
	const query = `SELECT pg_backend_pid(), current_setting('server_version_num'), current_setting('server_encoding')`
	if err := conn.QueryRow(ctx, query, pgx.QueryExecModeExec).Scan(&pid, &version, &encoding); err != nil {
		return false, fmt.Errorf("ask PostgreSQL for its version: %w", err)
	}
	if number, _ := strconv.Atoi(version); number/10000 < minServerVersion {
		return false, fmt.Errorf("PostgreSQL %d is too old: Cairn needs %d or newer", number/10000, minServerVersion)
	}
	if encoding != "UTF8" {
		return false, fmt.Errorf("the database's encoding is %s: create it with ENCODING 'UTF8'", encoding)
	}
	return pid != conn.PgConn().PID(), nil
}

// Close waits for connections in use, then closes all.
func (d *DB) Close() { d.pools.close() }

// Ping reports whether the database answers now.
func (d *DB) Ping(ctx context.Context) error { return d.pools.choose(ctx).Ping(ctx) }

// ReadOnly reports whether the database was opened with Options.ReadOnly.
func (d *DB) ReadOnly() bool { return d.readOnly }

// Schema is the name of the schema that holds Cairn's tables.
func (d *DB) Schema() string { return d.schema }

// ConnConfig is a copy of the settings, for a connection outside the pool.
func (d *DB) ConnConfig() *pgx.ConnConfig {
	config := d.pools.all[general].Config().ConnConfig
	d.pools.hosts.currentFirst(config)
	return config
}

// Qualify points sql at the configured schema.
func (d *DB) Qualify(sql string) string { return d.qualify(sql) }

// All collects the rows of a statement. On the pool it retries through a short
// outage, so the statement must be safe to repeat.
func All[T any](ctx context.Context, q Querier, scan pgx.RowToFunc[T], sql string, args ...any) (found []T, err error) {
	attempt := func() error {
		rows, err := q.Query(ctx, sql, args...)
		if err == nil {
			found, err = pgx.CollectRows(rows, scan)
		}
		return err
	}
	if _, onPool := q.(*DB); onPool {
		err = retryBriefly(ctx, attempt)
	} else {
		err = attempt()
	}
	return found, err
}

// One is All for a single row. With none it returns pgx.ErrNoRows.
func One[T any](ctx context.Context, q Querier, scan pgx.RowToFunc[T], sql string, args ...any) (first T, err error) {
	found, err := All(ctx, q, scan, sql, args...)
	if err != nil {
		return first, err
	}
	if len(found) == 0 {
		return first, pgx.ErrNoRows
	}
	return found[0], nil
}

type qualified struct {
	inner    Querier
	schema   string
	keys     *keyring.Keyring
	replacer *replacer
}

// on returns q with its statements sent to inner.
func (q qualified) on(inner Querier) qualified {
	q.inner = inner
	return q
}

func (q qualified) qualify(sql string) string {
	if q.schema == defaultSchema {
		return sql
	}
	return strings.ReplaceAll(sql, defaultSchema+".", `"`+q.schema+`".`)
}

func (q qualified) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	args, err := q.encryptAll(ctx, args)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	return q.inner.Exec(ctx, q.qualify(sql), args...)
}

func (q qualified) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	args, err := q.encryptAll(ctx, args)
	if err != nil {
		return nil, err
	}
	rows, err := q.inner.Query(ctx, q.qualify(sql), args...)
	return q.decrypting(ctx, sql, rows), err
}

func (q qualified) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	args, err := q.encryptAll(ctx, args)
	if err != nil {
		return firstRow{err: err}
	}
	return q.inner.QueryRow(ctx, q.qualify(sql), args...)
}
