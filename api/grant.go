package api

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/resources"
)

// renewalInterval is how long a stream outlives credentials whose end was not known beforehand.
const renewalInterval = 10 * time.Second

// scope is what a stream shows. With the zero scope, only the caller's credentials matter.
type scope struct {
	thread uuid.UUID
	// key, if set, ends the stream when that thread is deleted. Other feeds tell of a deletion themselves.
	key int64
	// everyRun says that the stream goes on to runs that have yet to be made.
	everyRun bool
}

// grant is a caller's right to an open stream. It is looked at again for as long as the stream lasts.
type grant struct {
	scope
	server *Server
	// credentials is nil if the caller has none that can end.
	credentials *auth.Request
	expiry      time.Time
	// ctx ends with the request, or with the right. Its cause says why.
	ctx      context.Context //nolint:containedctx // it is a signal that other contexts are joined to
	end      context.CancelCauseFunc
	watching sync.WaitGroup

	mu sync.Mutex
	// readable is the filter that threads.read gave last.
	readable auth.Filter
}

// grant takes a request that has been admitted to the scope. Call release when the stream has ended.
func (s *Server) grant(r *http.Request, shown scope) *grant {
	v := visitOf(r)
	g := &grant{scope: shown, server: s, expiry: v.caller.Expiry, readable: v.caller.Threads()}
	if v.credentials != nil {
		g.credentials = new(*v.credentials)
		g.credentials.Request = v.credentials.Clone(r.Context())
	}
	g.ctx, g.end = context.WithCancelCause(r.Context())
	if g.credentials != nil || g.key != 0 {
		g.watching.Go(func() { g.end(panics.Catch("watch a stream's right", g.watch)) })
	}
	return g
}

func (s *Server) grantRun(r *http.Request, run resources.Run) *grant {
	if run.Kwargs.Temporary || visitOf(r).run.ownThread {
		return s.grant(r, scope{})
	}
	return s.grant(r, scope{thread: run.ThreadID})
}

func (g *grant) release() {
	g.end(nil)
	g.watching.Wait()
}

// err is nil while the right holds.
func (g *grant) err() error { return context.Cause(g.ctx) }

// watch returns when the right has ended. It is what ends a stream that has nothing to send.
func (g *grant) watch() error {
	nextChange := context.Background
	if g.thread != uuid.Nil {
		var done func()
		nextChange, done = g.server.options.Runner.WatchThread(g.thread)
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

// isOutage reports whether a right could not be looked at, which does not take it away.
// A handler that raises is no outage, since many let the error of an expired token through.
func isOutage(err error) bool {
	_, refused := errors.AsType[*auth.Refusal](err)
	return refused && !auth.IsDenial(err) || db.Transient(err) || fault.Is(err, fault.Unavailable)
}

// confirm comes between fetching events and sending them, so that none is sent that was made after a thread changed hands.
// It leaves a model's tokens to watch, which is at most a poll behind: a query for each would cost too much.
func (g *grant) confirm(ctx context.Context, batch []events.Event) error {
	if g.everyRun && slices.ContainsFunc(batch, func(event events.Event) bool { return event.Name == "metadata" }) {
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

func (g *grant) filter() auth.Filter {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.readable
}

// renew presents the request's credentials again, and raises threads.read again.
func (g *grant) renew() error {
	if g.credentials == nil {
		return nil
	}
	caller, err := g.server.options.Guard.Authenticate(g.ctx, *g.credentials)
	if err != nil || g.thread == uuid.Nil {
		return err
	}
	readable, err := caller.Authorize(g.ctx, auth.ThreadsRead, jsonx.Object{"thread_id": jsonx.Encode(g.thread)})
	if err == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.readable = readable
	}
	return err
}

// checkThread fails if the thread is another's. One that does not exist is nobody's.
func (g *grant) checkThread(ctx context.Context) error {
	readable := g.filter()
	if g.thread == uuid.Nil || readable == nil && g.key == 0 {
		return nil
	}
	thread, err := g.server.options.Threads.Get(ctx, auth.System, g.thread)
	switch {
	case fault.Is(err, fault.NotFound) && g.key == 0:
		return nil
	case err == nil && (!readable.Admits(thread.Metadata) || g.key != 0 && g.key != thread.Key):
		return fault.New(fault.NotFound, "thread %s not found", g.thread)
	default:
		return err
	}
}
