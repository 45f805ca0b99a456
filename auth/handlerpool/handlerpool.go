// Package handlerpool runs a project's auth handlers in a pool of Python or Node workers.
package handlerpool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/fault"
)

const (
	opAuthenticate workers.Op = "authenticate"
	opAuthorize    workers.Op = "authorize"
	// opBody is what a worker sends during opAuthenticate if the handler asks for the request's body.
	opBody workers.Op = "body"
)

// Pool is the part of a *workers.Pool that handlers need.
type Pool interface {
	Do(ctx context.Context, call workers.Call) (workers.Reply, error)
	LoadedFor(graphID string) workers.Loaded
	RunsJavaScript() bool
}

// New takes a pool that has loaded the handlers.
func New(pool Pool) auth.Handlers { return handlers{pool} }

type handlers struct {
	pool Pool
}

func (h handlers) Registered() []string { return h.pool.LoadedFor("").Handlers }

func (h handlers) RoundsNumbers() bool { return h.pool.RunsJavaScript() }

func (h handlers) Authenticate(ctx context.Context, call auth.AuthenticateCall) (auth.Answer, error) {
	return h.do(ctx, workers.Call{Op: opAuthenticate, Args: call, Serve: func(asked workers.Request) error {
		if asked.Op != opBody {
			asked.Fail(fmt.Errorf("%s is not available during authenticate", asked.Op))
			return nil
		}
		body, err := call.ReadBody()
		if err == nil {
			asked.Answer(nil, [][]byte{body})
		}
		return err
	}})
}

func (h handlers) Authorize(ctx context.Context, call auth.AuthorizeCall) (auth.Answer, error) {
	return h.do(ctx, workers.Call{Op: opAuthorize, Args: call})
}

// do tries once more after a crash, which another request's handler may have caused.
func (h handlers) do(ctx context.Context, call workers.Call) (answer auth.Answer, err error) {
	reply, err := h.pool.Do(ctx, call)
	if _, crashed := errors.AsType[*engines.Crash](err); crashed {
		reply, err = h.pool.Do(ctx, call)
	}
	if crash, ok := errors.AsType[*engines.Crash](err); ok {
		return answer, fault.New(fault.Unavailable, "auth.path: %w", crash)
	}
	if raised, ok := errors.AsType[*engines.Exception](err); ok {
		return answer, &auth.HandlerException{Class: raised.Class, Traceback: raised.Traceback}
	}
	if err != nil {
		return answer, err
	}
	if len(reply.Blobs) != 1 || json.Unmarshal(reply.Blobs[0], &answer) != nil {
		return answer, fmt.Errorf("%w: %s gave a value, status or header of a wrong type", auth.ErrHandler, call.Op)
	}
	return answer, nil
}
