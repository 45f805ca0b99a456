package db

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Pool names one of a DB's sets of connections. Each connects when it is first used.
type Pool int

const (
	// general serves requests, runs and housekeeping. It has the configured size.
	general Pool = iota
	// Leases is one connection that does nothing but renew this replica's leases.
	Leases
	// Control is for the short statements that must go on while the general pool is full, such as looking for cancels.
	Control
	// dataKeys is for the table of that name, which is used while a connection of another pool is held.
	dataKeys
)

// controlConns lets Control go on while one of its statements waits for a lock.
const controlConns = 2

type poolKey struct{}

// OnPool returns a context whose statements take their connections from the given pool.
func OnPool(ctx context.Context, pool Pool) context.Context {
	return context.WithValue(ctx, poolKey{}, pool)
}

// pools holds all the connections to one database. After a failover they are reset together.
type pools struct {
	all          map[Pool]*pgxpool.Pool
	behindPooler bool
	disk         diskState
	hosts        hostTracker

	mu sync.Mutex
	// wasReset is closed and replaced by each reset.
	wasReset chan struct{}
}

func newPools(ctx context.Context, config *pgxpool.Config, behindPooler bool) (*pools, error) {
	p := &pools{all: map[Pool]*pgxpool.Pool{}, behindPooler: behindPooler, wasReset: make(chan struct{})}
	keepsConnection := config.ConnConfig.OnPgError
	config.ConnConfig.OnPgError = func(conn *pgconn.PgConn, err *pgconn.PgError) bool {
		p.observe(err)
		return keepsConnection(conn, err)
	}
	if hasSeveralHosts(config.ConnConfig) {
		// Connections to the former host may never answer again, and each would take seconds to find that out.
		p.hosts.track(config.ConnConfig, p.reset)
		config.BeforeConnect = func(_ context.Context, config *pgx.ConnConfig) error {
			p.hosts.currentFirst(config)
			return nil
		}
	}
	// With pool_min_conns a pool connects at once, and may cause a reset before the others exist.
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, size := range map[Pool]int32{general: config.MaxConns, Leases: 1, Control: controlConns, dataKeys: 1} {
		own := config.Copy()
		own.MaxConns = size
		if name != general {
			own.MinConns, own.MinIdleConns = 0, 0
		}
		pool, err := pgxpool.NewWithConfig(ctx, own)
		if err != nil {
			go p.close() // it waits for connections, which may be waiting for the lock
			return nil, err
		}
		p.all[name] = pool
	}
	return p, nil
}

func (p *pools) close() {
	for _, pool := range p.all {
		pool.Close()
	}
}

// observe sees every error that the server sends, on any connection.
func (p *pools) observe(err *pgconn.PgError) {
	switch {
	case err.Code == readOnlyTransaction:
		p.reset()
	case DiskFull(err):
		p.disk.noteFull(err)
	}
}

// reset closes every connection, those in use as they come back. New ones look up the host again.
func (p *pools) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pool := range p.all {
		pool.Reset()
	}
	close(p.wasReset)
	p.wasReset = make(chan struct{})
}

// untilReset returns a context that the next reset ends, for a connection outside the pools.
func (p *pools) untilReset(ctx context.Context) (context.Context, context.CancelFunc) {
	p.mu.Lock()
	wasReset := p.wasReset
	p.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		select {
		case <-wasReset:
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

func (p *pools) choose(ctx context.Context) *pgxpool.Pool {
	name, _ := ctx.Value(poolKey{}).(Pool)
	return p.all[name]
}

func (p *pools) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	allowForSize(ctx, args)
	return p.choose(ctx).Exec(ctx, sql, args...)
}

func (p *pools) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	allowForSize(ctx, args)
	return p.choose(ctx).Query(ctx, sql, args...)
}

func (p *pools) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	allowForSize(ctx, args)
	return p.choose(ctx).QueryRow(ctx, sql, args...)
}
