package access

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
)

// renewalInterval is how long a stream outlives credentials whose end was not known beforehand.
// It is a variable so that tests can shorten it.
var renewalInterval = 10 * time.Second

// Scope is what a stream shows. With the zero Scope, only the caller's credentials matter.
type Scope struct {
	Thread uuid.UUID
	// Key, if set, ends the stream when that thread is deleted. Other feeds report a deletion themselves.
	Key int64
	// EveryRun says that the stream goes on to runs that have yet to be made.
	EveryRun bool
}

// Scope is what the stream of the run shows.
func (r Run) Scope(run execution.Run) Scope {
	if run.Kwargs.Temporary || r.ownThread {
		return Scope{}
	}
	return Scope{Thread: run.ThreadID}
}

// Credentials authenticates the request that opened a stream again. It is nil if the caller has no credentials that can end.
type Credentials func(ctx context.Context) (auth.Caller, error)

// Grant is a caller's right to an open stream. It is checked again for as long as the stream lasts,
// because credentials expire and threads get other owners.
type Grant struct {
	scope Scope
	// rules is nil if the scope has no thread.
	rules       *Rules
	credentials Credentials
	expiry      time.Time
	ctx         context.Context
	end         context.CancelCauseFunc
	watching    sync.WaitGroup

	mu sync.Mutex
	// readable is the filter that threads.read gave last.
	readable auth.Filter
}

// Grant takes a caller who has been authorized for the scope. Call Release when the stream has ended.
func (a *Rules) Grant(ctx context.Context, caller auth.Caller, credentials Credentials, scope Scope) *Grant {
	return newGrant(ctx, a, caller, credentials, scope)
}

// GrantConnection is Grant for a connection that shows no thread.
func GrantConnection(ctx context.Context, caller auth.Caller, credentials Credentials) *Grant {
	return newGrant(ctx, nil, caller, credentials, Scope{})
}

func newGrant(ctx context.Context, rules *Rules, caller auth.Caller, credentials Credentials, scope Scope) *Grant {
	g := &Grant{scope: scope, rules: rules, credentials: credentials, expiry: caller.Expiry, readable: caller.Threads()}
	g.ctx, g.end = context.WithCancelCause(ctx)
	if credentials != nil || scope.Key != 0 {
		g.watching.Go(func() { g.end(panics.Catch("watch a stream's right", g.watch)) })
	}
	return g
}

// Context ends with the request, or with the right.
func (g *Grant) Context() context.Context { return g.ctx }

// Err is nil while the right holds, and then says why it ended.
func (g *Grant) Err() error { return context.Cause(g.ctx) }

// Release stops the checks, and returns when they have stopped.
func (g *Grant) Release() {
	g.end(nil)
	g.watching.Wait()
}

// watch returns when the right has ended. It is what ends a stream that has nothing to send.
func (g *Grant) watch() error {
	nextChange := context.Background
	if g.scope.Thread != uuid.Nil {
		var done func()
		nextChange, done = g.rules.WatchThread(g.scope.Thread)
		defer done()
	}
	renewals := time.NewTicker(renewalInterval)
	defer renewals.Stop()
	var expired <-chan time.Time
	if !g.expiry.IsZero() {
		expired = time.After(time.Until(g.expiry))
	}
	for changed := nextChange(); ; {
		var err error
		select {
		case <-g.ctx.Done():
			return nil
		case <-expired:
			return auth.ErrExpired
		case <-changed.Done():
			changed = nextChange()
			err = g.checkThread(g.ctx)
		case <-renewals.C:
			if err = g.renew(); err == nil && g.credentials != nil {
				err = g.checkThread(g.ctx)
			}
		}
		if err != nil && !isOutage(err) {
			return err
		}
	}
}

// isOutage reports whether the check itself failed, which does not end the right. An exception in a handler
// is not an outage, because many handlers simply raise the error of an expired token.
func isOutage(err error) bool {
	_, refused := errors.AsType[*auth.Refusal](err)
	return refused && !auth.IsDenial(err) || db.Transient(err) || fault.Is(err, fault.Unavailable)
}

// Confirm must be called between fetching events and sending them, so that no event is sent that was made after
// the thread got another owner. A query for each of a model's tokens would cost too much, so a batch of only
// tokens is left to the background check, which is at most one poll behind.
func (g *Grant) Confirm(ctx context.Context, batch []events.Event) error {
	if g.scope.EveryRun && slices.ContainsFunc(batch, func(event events.Event) bool { return event.Name == "metadata" }) {
		if err := g.renew(); err != nil {
			return err
		}
	}
	if g.filter() == nil || !slices.ContainsFunc(batch, func(event events.Event) bool { return !isToken(event) }) {
		return nil
	}
	return db.Retry(ctx, func() error { return g.checkThread(ctx) })
}

func isToken(event events.Event) bool {
	return strings.HasPrefix(event.Name, "messages") || event.Name == "events"
}

func (g *Grant) filter() auth.Filter {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.readable
}

// renew presents the request's credentials again, and raises threads.read again.
func (g *Grant) renew() error {
	if g.credentials == nil {
		return nil
	}
	caller, err := g.credentials(g.ctx)
	if err != nil || g.scope.Thread == uuid.Nil {
		return err
	}
	readable, err := caller.Authorize(g.ctx, auth.ThreadsRead, jsonx.Object{"thread_id": jsonx.Encode(g.scope.Thread)})
	if err == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.readable = readable
	}
	return err
}

// checkThread fails if the caller can no longer read the thread. A missing thread passes, unless the scope has its key.
func (g *Grant) checkThread(ctx context.Context) error {
	readable := g.filter()
	if g.scope.Thread == uuid.Nil || readable == nil && g.scope.Key == 0 {
		return nil
	}
	thread, err := g.rules.Threads.Get(ctx, auth.System, g.scope.Thread)
	switch {
	case fault.Is(err, fault.NotFound) && g.scope.Key == 0:
		return nil
	case err == nil && (!readable.Admits(thread.Metadata) || g.scope.Key != 0 && g.scope.Key != thread.Key):
		return fault.New(fault.NotFound, "thread %s not found", g.scope.Thread)
	default:
		return err
	}
}
