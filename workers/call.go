package workers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const (
	// cancelGrace is how long a call may take to stop before its worker is replaced.
	cancelGrace = 3 * time.Second
	// startCheck is how often a call that has not started looks for a better worker.
	startCheck = 250 * time.Millisecond
	// mostDeaths is how many workers may die before they start a call, whose arguments could be the cause.
	mostDeaths = 3
)

// ErrStopped is the result of a call that ended because its Stop was closed.
var ErrStopped = errors.New("the call was stopped")

// errNotStarted means that the worker did nothing for the call, so another can take it.
var errNotStarted = errors.New("the call did not start")

// Call is one piece of work for a worker.
type Call struct {
	Op   string
	Args any
	// Graph is the id of the graph that the work is for. It chooses among the workers.
	Graph string
	// Serve gets what the worker sends meanwhile, in order, on the caller's goroutine.
	// An error ends the call.
	Serve func(Request) error
	// Stop, once closed, cancels the work. It is still served while it winds down.
	Stop <-chan struct{}
	// Alone gives the call a worker of its own.
	Alone bool
	// Patient keeps the worker even if it is slow to notice a cancel.
	Patient bool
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
	Op    string
	Args  json.RawMessage
	Blobs [][]byte

	id     int64
	outbox *mailbox
}

func (p *process) request(f frame) Request {
	return Request{Op: f.Op, Args: f.Args, Blobs: f.blobs, id: f.ID, outbox: p.outbox}
}

// Awaited reports whether the worker waits for an answer.
func (r Request) Awaited() bool { return r.id != 0 }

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

// Exception is an error raised by the project's code.
type Exception struct {
	Class, Message, Traceback string
	// Fields is what a client is told: "error", "message" and any extras.
	Fields jsonx.Object
}

func (e *Exception) Error() string { return e.Class + ": " + e.Message }

func exceptionOf(raw json.RawMessage) *Exception {
	fields := jsonx.AsObject(raw)
	e := &Exception{Class: fields.Text("error"), Message: fields.Text("message"), Traceback: fields.Text("traceback"), Fields: fields}
	delete(fields, "traceback")
	return e
}

// Crash is the end of a worker during a call.
type Crash struct {
	Status string
	// Replaced says that Cairn ended the worker, and Shared that it had other calls too.
	Replaced, Shared bool
}

func (c *Crash) Error() string { return "the worker process ended (" + c.Status + ")" }

func (p *process) crash() *Crash {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &Crash{Status: p.cmd.ProcessState.String(), Replaced: p.killed, Shared: p.casualties > 1}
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
		reply, err := p.converse(ctx, w, call, args)
		p.release(w)
		if !errors.Is(err, errNotStarted) {
			return reply, err
		}
		if w.hasEnded() {
			deaths++
		}
		if deaths == mostDeaths {
			return Reply{}, w.crash()
		}
	}
}

// conversation is a call in progress on one worker.
type conversation struct {
	Call
	worker            *worker
	inbox             *mailbox
	started, stopping bool
}

func (p *Pool) converse(ctx context.Context, w *worker, call Call, args json.RawMessage) (Reply, error) {
	id, inbox := w.begin(call.Op, args)
	c := conversation{Call: call, worker: w, inbox: inbox}
	leave := func(grace time.Duration, err error) (Reply, error) {
		w.abandon(id, inbox)
		if c.started && !call.Patient {
			time.AfterFunc(grace, func() { p.replaceIfWorkingOn(w, id) })
		}
		return Reply{}, err
	}
	timer := time.NewTimer(startCheck)
	defer timer.Stop()
	for {
		ended := false
		select {
		case <-inbox.filled:
		case <-w.ended:
			ended = true
		case <-ctx.Done():
			return leave(cancelGrace, context.Cause(ctx))
		case <-c.Stop:
			c.Stop, c.stopping = nil, true
			w.outbox.put(frame{Op: "cancel", Call: id})
			timer.Reset(cancelGrace)
		case <-timer.C:
			switch {
			case c.stopping:
				return leave(0, ErrStopped)
			case c.started:
			case p.hasBetter(w):
				// Whatever it does when it wakes is refused, starting with reading its checkpoint.
				return leave(0, errNotStarted)
			default:
				timer.Reset(startCheck)
			}
		}
		last, err := c.serve()
		switch {
		case err != nil:
			return leave(cancelGrace, err)
		case last != nil:
			return c.result(*last)
		case ended && c.stopping:
			return Reply{}, ErrStopped
		case ended && !c.started:
			return Reply{}, errNotStarted
		case ended:
			return Reply{}, w.crash()
		}
	}
}

// serve hands over the frames that have arrived, and returns the call's reply if it is among them.
func (c *conversation) serve() (last *frame, err error) {
	for _, f := range c.inbox.take() {
		switch {
		case err != nil:
			c.worker.refuse(f)
		case f.Re != 0:
			last = &f
		case f.Op == "started":
			c.started = true
		case last != nil:
			c.worker.refuse(f)
		case c.Serve == nil:
			c.worker.request(f).Fail(fmt.Errorf("%s is not available during %s", f.Op, c.Op))
		default:
			if err = c.Serve(c.worker.request(f)); err != nil {
				c.worker.request(f).Fail(err)
			}
		}
	}
	return last, err
}

func (c *conversation) result(last frame) (Reply, error) {
	switch {
	case last.Error == nil:
		return Reply{Args: last.Args, Blobs: last.blobs, Code: c.worker.loaded.Fingerprint}, nil
	case c.stopping:
		return Reply{}, ErrStopped
	default:
		return Reply{}, exceptionOf(last.Error)
	}
}
