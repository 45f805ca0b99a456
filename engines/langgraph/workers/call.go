package workers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
)

const (
	// cancelGrace is how long a call may take to stop before its worker is replaced.
	cancelGrace = 3 * time.Second
	// startCheck is how often a call that has not started looks for a better worker.
	startCheck = 250 * time.Millisecond
	// maxDeaths is how many workers may die before they start a call, whose arguments could be the cause.
	maxDeaths = 3
)

// errNotStarted means that the worker did nothing for the call, so another can take it.
var errNotStarted = errors.New("the call did not start")

// Op names what a frame asks for. Each user of the pool declares those that it sends and serves.
type Op string

// The operations that decide which language's workers take a call.
const (
	// OpStore is a batch for the project's own store, or a graph's batch for the server's.
	OpStore Op = "store"
	OpEmbed Op = "embed"
)

// OpStartApp begins the lifespan of http.app.
const OpStartApp Op = "start_app"

// The operations by which the pool manages its workers.
const (
	opLoad    Op = "load"
	opStopApp Op = "stop_app"
	opLoading Op = "loading"
	opExit    Op = "exit"
	opCancel  Op = "cancel"
	opDrain   Op = "drain"
	opPing    Op = "ping"
	opPong    Op = "pong"
	opStarted Op = "started"
	opEvent   Op = "event"
)

// Call is one piece of work for a worker.
type Call struct {
	Op   Op
	Args any
	// Graph is the id of the graph that the work is for. It chooses among the workers.
	Graph string
	// Serve gets what the worker sends meanwhile, in order, on the caller's goroutine.
	// An error ends the call.
	Serve func(Request) error
	// Event, if set, gets the worker's "event" frames in place of Serve, and must not block. They keep their place
	// among the requests, unless many pile up while Serve waits. Then Event is called from another goroutine.
	Event func(Request)
	// Stop, once closed, cancels the work at once, even while Serve waits. It is still served while it winds down.
	Stop <-chan struct{}
	// Drain, once closed, asks the work to end where it loses nothing. It may take as long as it needs.
	Drain <-chan struct{}
	// Alone gives the call a worker of its own.
	Alone bool
	// KeepWorker spares the worker from being replaced if it is slow to notice a cancel.
	KeepWorker bool
}

// Reply is a worker's answer.
type Reply struct {
	Args  json.RawMessage
	Blobs [][]byte
	// Code is the fingerprint of the code that made it.
	Code string
}

// Request is something that a worker sends during a call.
type Request struct {
	Op    Op
	Args  json.RawMessage
	Blobs [][]byte

	id     int64
	outbox *mailbox
	// succeeded belongs to the request's call, and is nil if there is none.
	succeeded *atomic.Bool
}

func (p *process) request(f frame) Request {
	return Request{Op: f.Op, Args: f.Args, Blobs: f.blobs, id: f.ID, outbox: p.outbox}
}

// Awaited reports whether the worker waits for an answer.
func (r Request) Awaited() bool { return r.id != 0 }

// CallSucceeded reports whether the call during which the request came has since ended without an error.
func (r Request) CallSucceeded() bool { return r.succeeded != nil && r.succeeded.Load() }

// Answer replies, from any goroutine, if the worker waits.
func (r Request) Answer(args any, blobs [][]byte) {
	if r.Awaited() {
		r.outbox.put(frame{Re: r.id, Args: jsonx.Encode(args), blobs: blobs})
	}
}

// Fail makes the worker's side raise: ValueError for invalid input.
func (r Request) Fail(err error) {
	class := "ServerError"
	if fault.Is(err, fault.Invalid) {
		class = "ValueError"
	}
	if r.Awaited() {
		r.outbox.put(frame{Re: r.id, Error: jsonx.Encode(map[string]string{"error": class, "message": err.Error()})})
	}
}

func exceptionOf(raw json.RawMessage) *engines.Exception {
	fields := jsonx.AsObject(raw)
	// Credentials are removed at the source, so that they are neither stored nor logged.
	for name := range fields.Only([]string{"message", "traceback"}) {
		fields[name] = jsonx.Encode(errortext.RedactCredentials(fields.Text(name)))
	}
	e := &engines.Exception{Class: fields.Text("error"), Message: fields.Text("message"), Traceback: fields.Text("traceback"), Fields: fields}
	delete(fields, "traceback")
	return e
}

func (p *process) crash() *engines.Crash {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &engines.Crash{Status: p.cmd.ProcessState.String(), Replaced: p.killed, Shared: p.openCalls > 1}
}

// Do runs a call on the worker with the least to do. When ctx ends it returns
// at once, and nothing more of the call is served.
func (p *Pool) Do(ctx context.Context, call Call) (Reply, error) {
	args := jsonx.Encode(call.Args)
	for deaths := 0; ; {
		w, err := p.acquire(ctx, call)
		if err != nil {
			return Reply{}, err
		}
		reply, err := p.runCall(ctx, w, call, args)
		p.release(w)
		if !errors.Is(err, errNotStarted) {
			return reply, err
		}
		if w.hasEnded() {
			deaths++
		}
		if deaths == maxDeaths {
			return Reply{}, w.crash()
		}
	}
}

// activeCall is a call in progress on one worker.
type activeCall struct {
	Call
	worker    *worker
	inbox     *mailbox
	started   bool
	succeeded atomic.Bool
}

func (p *Pool) runCall(ctx context.Context, w *worker, call Call, args json.RawMessage) (Reply, error) {
	var onEvent func(frame)
	if call.Event != nil {
		onEvent = func(f frame) { call.Event(w.request(f)) }
	}
	c := activeCall{Call: call, worker: w, inbox: newMailbox(onEvent)}
	id := w.beginWith(c.inbox, call.Op, args)
	leave := func(grace time.Duration, err error) (Reply, error) {
		w.abandon(id, c.inbox)
		if c.started && !call.KeepWorker {
			time.AfterFunc(grace, func() { panics.Contain("replace a worker", func() { p.replaceIfWorkingOn(w, id) }) })
		}
		return Reply{}, err
	}
	if call.Stop != nil || call.Drain != nil {
		over := make(chan struct{})
		defer close(over)
		go w.passSignals(id, call.Drain, call.Stop, over)
	}
	timer := time.NewTimer(startCheck)
	defer timer.Stop()
	// stop is nil once it has been noticed, and the worker then has until deadline.
	stop := call.Stop
	var deadline time.Time
	for {
		ended := false
		select {
		case <-c.inbox.filled:
		case <-w.ended:
			ended = true
		case <-ctx.Done():
			return leave(cancelGrace, context.Cause(ctx))
		case <-stop:
			stop, deadline = nil, time.Now().Add(cancelGrace)
		case <-timer.C:
			switch {
			case !deadline.IsZero():
				return leave(0, engines.ErrStopped)
			case c.started:
			case p.hasBetter(w):
				// If the stuck worker wakes up, all its requests for this call are refused, so the work cannot be done twice.
				return leave(0, errNotStarted)
			default:
				timer.Reset(startCheck)
			}
		}
		began := time.Now()
		last, err := c.serve()
		if !deadline.IsZero() {
			// The worker is not to blame for the time that it waited for the database.
			deadline = deadline.Add(time.Since(began))
			timer.Reset(time.Until(deadline))
		}
		switch {
		case err != nil:
			return leave(cancelGrace, err)
		case last != nil:
			return c.result(*last)
		case ended && c.stopping():
			return Reply{}, engines.ErrStopped
		case ended && !c.started:
			return Reply{}, errNotStarted
		case ended:
			return Reply{}, w.crash()
		}
	}
}

// passSignals runs beside the call, which may be waiting for the database.
func (p *process) passSignals(id int64, drain, stop, over <-chan struct{}) {
	for {
		select {
		case <-drain:
			p.outbox.put(frame{Op: opDrain, Call: id})
			drain = nil
		case <-stop:
			p.outbox.put(frame{Op: opCancel, Call: id})
			return
		case <-over:
			return
		}
	}
}

func (c *activeCall) stopping() bool {
	select {
	case <-c.Stop:
		return true
	default:
		return false
	}
}

// serve hands over the frames that have arrived, and returns the call's reply if it is among them.
// It takes them one at a time, so that the events behind a request that waits stay within the inbox's bounds.
func (c *activeCall) serve() (last *frame, err error) {
	for range c.inbox.len() {
		f, ok := c.inbox.next()
		switch {
		case !ok:
			return nil, nil
		case f.Re != 0:
			return &f, nil
		case f.Op == opStarted:
			c.started = true
		case c.Serve == nil:
			c.worker.request(f).Fail(fmt.Errorf("%s is not available during %s", f.Op, c.Op))
		default:
			request := c.worker.request(f)
			request.succeeded = &c.succeeded
			if err := panics.Catch("serve a worker", func() error { return c.Serve(request) }); err != nil {
				request.Fail(err)
				return nil, err
			}
		}
	}
	return nil, nil
}

func (c *activeCall) result(last frame) (Reply, error) {
	switch {
	case last.Error == nil:
		c.succeeded.Store(true)
		return Reply{Args: last.Args, Blobs: last.blobs, Code: c.worker.loaded.Fingerprint}, nil
	case c.stopping():
		return Reply{}, engines.ErrStopped
	default:
		return Reply{}, exceptionOf(last.Error)
	}
}
