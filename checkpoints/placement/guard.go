package placement

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// markerTTL is how long a server relies on the marker that it last read.
const markerTTL = 2 * time.Second

// Guard wraps a backend. It starts no change while the checkpoints are being moved, and refuses
// reads once they are in another backend. Claims that it has already admitted continue, and a move
// waits for them.
type Guard struct {
	checkpoints.Backend
	database *db.DB
	// name is what the marker must say.
	name string
	last atomic.Pointer[cachedMarker]
}

type cachedMarker struct {
	marker
	at time.Time
}

// NewGuard guards a backend that Require has accepted under that name.
func NewGuard(database *db.DB, name string, backend checkpoints.Backend) *Guard {
	g := &Guard{Backend: backend, database: database, name: name}
	g.last.Store(&cachedMarker{marker: marker{Backend: name}})
	return g
}

// Run keeps the marker fresh, so that no call has to, until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(markerTTL / 2):
			bounded, cancel := context.WithTimeout(ctx, markerTTL)
			_ = g.refresh(bounded) // the next call reads it again, and reports the failure
			cancel()
		}
	}
}

func (g *Guard) refresh(ctx context.Context) (err error) {
	seen := &cachedMarker{at: time.Now()}
	if seen.marker, err = readMarker(ctx, g.database); err == nil {
		g.last.Store(seen)
	}
	return err
}

func (g *Guard) check(changing bool) error {
	switch seen := g.last.Load(); {
	case seen.Backend != g.name:
		return fault.New(fault.Unavailable, "the checkpoints are now in %s; this server must be restarted with that backend", titles[seen.Backend])
	case changing && seen.MovingTo != "":
		return fault.New(fault.Unavailable, "the checkpoints are being moved to %s, and cannot change until that is done", titles[seen.MovingTo])
	}
	return nil
}

func (g *Guard) admit(ctx context.Context, changing bool) error {
	if time.Since(g.last.Load().at) > markerTTL {
		if err := g.refresh(ctx); err != nil {
			return err
		}
	}
	return g.check(changing)
}

// change checks the marker before and after a change, because work that no claim covers must not
// succeed if a move began meanwhile.
func (g *Guard) change(ctx context.Context, change func() error) error {
	if err := g.admit(ctx, true); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	return g.admit(ctx, true)
}

// guardedRead checks the marker after a read, since the checkpoints may have been moved during it.
func guardedRead[T any](ctx context.Context, g *Guard, read func() (T, error)) (T, error) {
	found, err := read()
	if err == nil {
		err = g.admit(ctx, false)
	}
	return found, err
}

// The rest implements checkpoints.Backend.

func (g *Guard) Reachable() error {
	if err := g.check(true); err != nil {
		return err
	}
	if err := g.database.CheckSpace(); err != nil {
		return err
	}
	return g.Backend.Reachable()
}

func (g *Guard) Transient(err error) bool { return db.Transient(err) || g.Backend.Transient(err) }

func (g *Guard) Fence(ctx context.Context, claim checkpoints.Claim) error {
	if err := g.admit(ctx, true); err != nil {
		return err
	}
	return g.Backend.Fence(ctx, claim)
}

func (g *Guard) Copy(ctx context.Context, from, to, below int64) error {
	return g.change(ctx, func() error { return g.Backend.Copy(ctx, from, to, below) })
}

func (g *Guard) Fill(ctx context.Context, thread int64, records []checkpoints.Record) error {
	return g.change(ctx, func() error { return g.Backend.Fill(ctx, thread, records) })
}

func (g *Guard) Delete(ctx context.Context, threads []int64) error {
	return g.change(ctx, func() error { return g.Backend.Delete(ctx, threads) })
}

func (g *Guard) Checkpoints(ctx context.Context, thread int64, page checkpoints.Page) ([]checkpoints.Record, error) {
	return guardedRead(ctx, g, func() ([]checkpoints.Record, error) { return g.Backend.Checkpoints(ctx, thread, page) })
}

func (g *Guard) Chains(ctx context.Context, thread int64, values []int64) ([]checkpoints.Record, error) {
	return guardedRead(ctx, g, func() ([]checkpoints.Record, error) { return g.Backend.Chains(ctx, thread, values) })
}

func (g *Guard) Find(ctx context.Context, thread int64, filter checkpoints.Filter) ([]checkpoints.Record, error) {
	return guardedRead(ctx, g, func() ([]checkpoints.Record, error) { return g.Backend.Find(ctx, thread, filter) })
}

func (g *Guard) Audit(ctx context.Context, thread int64) ([]checkpoints.Damage, error) {
	return guardedRead(ctx, g, func() ([]checkpoints.Damage, error) { return g.Backend.Audit(ctx, thread) })
}

func (g *Guard) Usage(ctx context.Context, thread int64) (checkpoints.Usage, error) {
	return guardedRead(ctx, g, func() (checkpoints.Usage, error) { return g.Backend.Usage(ctx, thread) })
}
