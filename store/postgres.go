package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/gather"
	"github.com/cairn-server/cairn/internal/panics"
)

// Options configures a Postgres store. Zero values mean the defaults.
type Options struct {
	TTL   TTLOptions
	Index *IndexOptions // nil turns semantic search off
}

// TTLOptions says when items expire.
type TTLOptions struct {
	Default         time.Duration // with 0, only items that are put with a TTL expire
	NoRefreshOnRead bool          // reads restart a TTL only if they ask to
	SweepInterval   time.Duration // 0 means five minutes
}

// Postgres is the Store that lives in Cairn's own database.
type Postgres struct {
	// db may use only a share of the connections, so that a slow or locked store does not block the
	// rest of the server.
	db *db.DB
	// indexDB builds the vector index, which takes long and cannot be done in a transaction.
	indexDB *db.DB

	ttl   TTLOptions
	index *IndexOptions

	// generation identifies the stored vectors that were made by this replica's model.
	generation    int
	pgvector      atomic.Pointer[pgvector]
	maxExactItems int

	gets gather.Calls[Op, *Item]
	puts gather.Calls[change, struct{}]
}

var _ Store = (*Postgres)(nil)

// NewPostgres opens the store. It embeds nothing, and fails if the stored
// vectors come from another model than options.Index names.
func NewPostgres(ctx context.Context, database *db.DB, options Options) (*Postgres, error) {
	p, err := configure(database, options)
	if err != nil {
		return nil, err
	}
	if p.index != nil {
		if err := p.checkModel(ctx); err != nil {
			return nil, err
		}
		if _, err := p.detectPgvector(ctx); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func configure(database *db.DB, options Options) (*Postgres, error) {
	if options.TTL.Default < 0 || options.TTL.SweepInterval < 0 {
		return nil, errors.New("store.ttl: default_ttl and sweep_interval_minutes cannot be negative")
	}
	p := &Postgres{db: database.Share(), indexDB: database, ttl: options.TTL, maxExactItems: defaultMaxExactItems}
	p.setUpGathering()
	p.ttl.SweepInterval = cmp.Or(p.ttl.SweepInterval, 5*time.Minute)
	if options.Index == nil {
		return p, nil
	}
	index := *options.Index
	if len(index.Fields) == 0 {
		index.Fields = []string{wholeValue}
	}
	p.index = &index
	return p, index.validate()
}

// Run sweeps expired items and keeps the vector index built, until ctx ends.
// Every replica may run it.
func (p *Postgres) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { runPeriodically(ctx, p.ttl.SweepInterval, p.sweep) })
	if p.index != nil {
		wg.Go(func() { runPeriodically(ctx, buildInterval, p.maintainHNSW) })
	}
	wg.Wait()
}

// Batch implements Store.
func (p *Postgres) Batch(ctx context.Context, ops []Op) ([]Result, error) {
	if err := Validate(ops); err != nil {
		return nil, err
	}
	if len(ops) == 1 && ops[0].Kind == Get {
		item, err := p.getOne(ctx, ops[0])
		if err != nil {
			return nil, fmt.Errorf("read the store: %w", err)
		}
		return []Result{{Item: item}}, nil
	}
	// Embedding is slow, so it is done before a connection is taken.
	queries, err := p.embedQueries(ctx, ops)
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(ops))
	writes, err := p.prepareWrites(ctx, ops, results)
	if err != nil {
		return nil, err
	}
	if err := p.read(ctx, ops, queries, results); err != nil {
		return nil, fmt.Errorf("read the store: %w", err)
	}
	if err := p.refresh(ctx, ops, results); err != nil {
		return nil, fmt.Errorf("refresh store items: %w", err)
	}
	if err := p.write(ctx, writes); err != nil {
		return nil, fmt.Errorf("write to the store: %w", err)
	}
	return results, nil
}

func runPeriodically(ctx context.Context, interval time.Duration, job func(context.Context) error) {
	for {
		if err := panics.Catch("look after the store", func() error { return job(ctx) }); err != nil && ctx.Err() == nil {
			slog.Warn("store upkeep failed and will be tried again", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}
