package proxy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/coder/websocket"
	"github.com/go-chi/chi/v5"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/tracing"
)

// forwardArgs are the arguments of opForward and of the operations that follow it. Text is Latin-1, as in appRequest.
type forwardArgs struct {
	// ID is the app's number for the request, within the call.
	ID int `json:"id"`

	Method string `json:"method"`
	// Target is the escaped path, without the mount prefix, and the query.
	Target    string      `json:"target"`
	Headers   [][2]string `json:"headers"`
	WebSocket bool        `json:"websocket"`
	// State is what the middleware has put in request.state.
	State json.RawMessage `json:"state"`

	// More says that the body goes on after this part.
	More bool `json:"more"`
	// Text says that the message is not binary.
	Text bool `json:"text"`
}

// step tells the app what to do next for a request that it has passed on. A part of a body, or a message, is the blob.
type step struct {
	// Read asks for the next part of the request's body.
	Read bool `json:"read,omitempty"`
	// Own says that the request is for one of the app's routes. If its body has been read, that is the blob.
	Own bool `json:"own,omitempty"`
	// The caller and the head come with the first part of the response.
	*appCaller
	socketEvent
	More bool `json:"more"`
}

// question is the app's request for a step.
type question struct {
	workers.Request
	more bool
}

// forwarded is a request that the middleware has passed on. It is the body and the ResponseWriter of the handler
// that serves it, and turns each use of them into the answer to the app's next question. So nothing is read or
// written before the app is ready for it.
type forwarded struct {
	passage *passage
	request *http.Request
	cancel  context.CancelFunc
	// caller is nil until the request is authenticated.
	caller atomic.Pointer[appCaller]

	questions chan question
	// pending is a question that has been taken and not answered.
	pending *question

	unread    []byte
	bodyEnded bool

	header   http.Header
	status   int
	headSent bool
	unsent   []byte

	// These are for a WebSocket. Its handler either takes the connection or leaves a refusal.
	hijacked chan io.ReadWriteCloser
	socket   atomic.Pointer[websocket.Conn]
	refusal  *auth.Refusal
}

type forwardedKey struct{}

func (a *passage) newForwarded(args forwardArgs) (*forwarded, error) {
	target, err := url.ParseRequestURI(fromLatin1(args.Target))
	if err != nil {
		return nil, errors.Unwrap(err) // The outer error quotes the query, which may hold a credential.
	}
	f := &forwarded{passage: a, questions: make(chan question, 1), header: http.Header{}}
	if args.WebSocket {
		f.hijacked = make(chan io.ReadWriteCloser, 1)
	}
	f.header.Set(httpx.RequestIDHeader, tracing.OriginOf(a.outer.Context()).RequestID)
	ctx, cancel := context.WithCancel(auth.WithState(a.outer.Context(), args.State))
	r := a.outer.WithContext(context.WithValue(ctx, forwardedKey{}, f))
	r.Method, r.URL, r.Header, r.Body, r.ContentLength = args.Method, target, http.Header{}, io.NopCloser(f), -1
	for _, header := range args.Headers {
		r.Header.Add(header[0], fromLatin1(header[1]))
	}
	r.Host = cmp.Or(r.Header.Get("Host"), r.Host)
	r.Header.Del("Host")
	// The app is not shown the ticket of the project's own client, and cannot set one.
	r.Header[httpx.ActingForHeader] = a.outer.Header[httpx.ActingForHeader]
	f.request, f.cancel = r, cancel
	return f, nil
}

// routedAfresh returns the request as one that the router has yet to match.
func routedAfresh(r *http.Request) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), chi.RouteCtxKey, chi.NewRouteContext()))
}

func (f *forwarded) run() {
	defer f.cancel()
	if f.hijacked != nil {
		f.relayWebSocket()
	} else {
		f.serve()
	}
}

// serve runs the handler, and sends the end of its response.
func (f *forwarded) serve() {
	defer func() {
		switch cause := recover(); {
		case cause == nil:
		case cause != any(http.ErrAbortHandler):
			panic(cause)
		case f.status != http.StatusSwitchingProtocols && f.await() == nil: // The app has sent on what it was given, and still wants the rest.
			f.passage.cut(errCutOff)
		}
	}()
	httpx.ServeNested(f.passage.next, f, routedAfresh(f.request))
	if f.status != http.StatusSwitchingProtocols {
		f.noteRefusal()
		_ = f.sendPart(false) // it fails only if the request is over
	}
}

// await waits until the app has a question.
func (f *forwarded) await() error {
	ctx := f.request.Context()
	if f.pending == nil {
		select {
		case asked := <-f.questions:
			f.pending = &asked
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (f *forwarded) emit(next step, blobs ...[]byte) error {
	if err := f.await(); err != nil {
		return err
	}
	f.pending.Answer(next, blobs)
	f.pending = nil
	return nil
}

// failQuestions is called once the handler has returned, so that the app does not wait for ever.
func (f *forwarded) failQuestions() {
	if f.pending != nil {
		f.pending.Fail(context.Canceled)
	}
	select {
	case asked := <-f.questions:
		asked.Fail(context.Canceled)
	default:
	}
}

func (f *forwarded) Read(into []byte) (int, error) {
	for len(f.unread) == 0 {
		if f.bodyEnded || f.hijacked != nil {
			return 0, io.EOF
		}
		if err := cmp.Or(f.emit(step{Read: true}), f.await()); err != nil {
			return 0, err
		}
		f.unread, f.bodyEnded = bytes.Join(f.pending.Blobs, nil), !f.pending.more
	}
	n := copy(into, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}

func (f *forwarded) Header() http.Header { return f.header }

func (f *forwarded) WriteHeader(status int) { f.status = cmp.Or(f.status, status) }

// Write sends only a full part, so that a small response takes one step.
func (f *forwarded) Write(data []byte) (int, error) {
	f.unsent = append(f.unsent, data...)
	if len(f.unsent) >= httpx.SmallBody {
		return len(data), f.sendPart(true)
	}
	return len(data), nil
}

// FlushError is for http.ResponseController.
func (f *forwarded) FlushError() error {
	if f.headSent && len(f.unsent) == 0 {
		return context.Cause(f.request.Context())
	}
	return f.sendPart(true)
}

func (f *forwarded) sendPart(more bool) error {
	next, part := step{More: more}, f.unsent
	if !f.headSent {
		next.appCaller, next.Status, next.Headers = f.caller.Load(), cmp.Or(f.status, http.StatusOK), headerPairs(f.header)
	}
	f.headSent, f.unsent = true, nil
	return f.emit(next, part)
}
