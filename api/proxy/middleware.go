package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/panics"
)

// A request that has passed the middleware comes back as part of the call that brought it to the app.
// So the way back has no port, and whom the request acts for never leaves this process.
const (
	// opForward has the head of the request as the middleware left it. Its answer is the first step.
	opForward workers.Op = "forward"
	// opForwardNext asks for the next step, and brings the part of the body that the last one asked for.
	opForwardNext workers.Op = "forward_next"
	// opForwardSend brings a client's message on a WebSocket.
	opForwardSend workers.Op = "forward_send"
	// opForwardEnd says that the middleware wants no more of the response.
	opForwardEnd workers.Op = "forward_end"
)

// errCutOff means that a built-in route has broken off its response.
var errCutOff = errors.New("the response was cut off")

// HasMiddlewareFor reports whether Pass is to serve the request.
func (p *Proxy) HasMiddlewareFor(r *http.Request) bool {
	app := p.App.LoadedFor("").App
	covered := slices.ContainsFunc(app.Middleware, func(path string) bool {
		return rootOf(path) == rootOf(r.URL.Path) || strings.ContainsAny(rootOf(path), "*:")
	})
	// Hono chooses the route before it runs the middleware, so a request for one of its own stays there.
	return covered && (app.ASGI || !p.Handles(r))
}

// Pass sends a request through the app's middleware. next gets what the middleware passes on, and
// answers a request for one of the app's routes with HandBack.
func (p *Proxy) Pass(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	var err error
	if httpx.IsWebSocket(r) {
		err = p.passWebSocket(w, r, next)
	} else {
		err = p.exchange(w, r, p.forwardingTo(next))
	}
	if errors.Is(err, errCutOff) {
		panic(http.ErrAbortHandler)
	}
	return err
}

// HandBack lets the app answer a request that has passed its middleware, for as long as the caller has the right.
func (p *Proxy) HandBack(_ http.ResponseWriter, r *http.Request) error {
	if err := httpx.HoldStream(r); err != nil {
		return err
	}
	f, ok := r.Context().Value(forwardedKey{}).(*forwarded)
	if !ok {
		return auth.Forbidden("http.app did not accept a WebSocket at %s", r.URL.Path)
	}
	granted := access.GrantConnection(r.Context(), httpx.Caller(r.Context()), httpx.Credentials(r.Context()))
	defer granted.Release()
	var body [][]byte
	if f.bodyEnded {
		// The authenticate handler has read it.
		whole, err := io.ReadAll(r.Body)
		if err != nil {
			return err
		}
		body = [][]byte{whole}
		httpx.ReleaseBody(r)
	}
	if err := f.emit(step{Own: true, appCaller: f.caller.Load()}, body...); err != nil {
		return err
	}
	<-granted.Context().Done()
	if r.Context().Err() == nil {
		f.passage.cut(granted.Err())
	}
	return nil
}

// Identified tells the middleware who made a request that it has passed on. For other requests it does nothing.
func Identified(ctx context.Context, caller auth.Caller) {
	if f, ok := ctx.Value(forwardedKey{}).(*forwarded); ok {
		f.caller.Store(new(appCallerOf(caller)))
	}
}

// passage is one request's way through the middleware, which may pass it on any number of times.
type passage struct {
	// outer is the request as the client sent it.
	outer *http.Request
	next  http.Handler
	// cut ends the call. Middleware cannot be trusted to pass on a failure once a response has begun.
	cut      context.CancelCauseFunc
	forwards map[int]*forwarded
	running  sync.WaitGroup
}

// forwardingTo returns a way to ask the app that gives next whatever its middleware passes on.
func (p *Proxy) forwardingTo(next http.Handler) asker {
	return func(r *http.Request, op workers.Op, serve func(workers.Request) error) (err error) {
		ctx, cut := context.WithCancelCause(r.Context())
		a := &passage{outer: r.WithContext(ctx), next: next, cut: cut, forwards: map[int]*forwarded{}}
		defer func() { err = a.close(err) }()
		request := p.appRequestOf(r)
		request.Forwards, request.PathParams = true, map[string]string{}
		for _, name := range chi.RouteContext(ctx).URLParams.Keys {
			request.PathParams[name] = httpx.PathText(r, name)
		}
		return p.call(ctx, op, request, func(asked workers.Request) error {
			switch asked.Op {
			case opForward, opForwardNext, opForwardSend, opForwardEnd:
				return a.serve(asked)
			default:
				return serve(asked)
			}
		})
	}
}

// serve never waits, since the app may have something to send to the client meanwhile.
func (a *passage) serve(asked workers.Request) error {
	var args forwardArgs
	if err := json.Unmarshal(asked.Args, &args); err != nil {
		return fmt.Errorf("%w: %w", errApp, err)
	}
	if asked.Op == opForward {
		f, err := a.newForwarded(args)
		if err != nil {
			return fmt.Errorf("%w: its middleware passed on a request that is not valid: %w", errApp, err)
		}
		a.forwards[args.ID] = f
		a.background(f.run)
	}
	f := a.forwards[args.ID]
	switch {
	case f == nil:
		return fmt.Errorf("%w: %s names no request", errApp, asked.Op)
	case asked.Op == opForwardEnd:
		f.cancel()
	case asked.Op == opForwardSend:
		a.background(func() { f.sendMessage(asked, args.Text) })
	default:
		select {
		case f.questions <- question{asked, args.More}:
		default:
			return fmt.Errorf("%w: it asked for two steps at once", errApp)
		}
	}
	return nil
}

func (a *passage) background(work func()) {
	a.running.Go(func() {
		if panics.Contain("serve a request behind the app's middleware", work) {
			a.cut(errCutOff)
		}
	})
}

// close ends what was passed on, and returns how the call ended.
func (a *passage) close(err error) error {
	a.cut(err)
	a.running.Wait()
	for _, f := range a.forwards {
		f.failQuestions()
		if err == nil && f.refusal != nil {
			err = f.refusal
		}
	}
	return err
}
