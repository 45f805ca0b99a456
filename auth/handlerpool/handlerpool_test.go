package handlerpool_test

import (
	"context"
	"errors"
	"testing"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/handlerpool"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/fault"
)

// pool is a pool whose worker is a function.
type pool func(workers.Call) (workers.Reply, error)

func (p pool) Do(_ context.Context, call workers.Call) (workers.Reply, error) { return p(call) }

func (pool) LoadedFor(string) workers.Loaded { return workers.Loaded{} }

func (pool) RunsJavaScript() bool { return false }

func TestWhatAWorkersReplyBecomes(t *testing.T) {
	t.Parallel()
	crash, allowed := &engines.Crash{Status: "exit status 1"}, [][]byte{[]byte(`{"result":true}`)}
	is := func(target error) func(error) bool { return func(err error) bool { return errors.Is(err, target) } }
	for name, tc := range map[string]struct {
		// failures are those of the first calls. Later ones get blobs.
		failures []error
		blobs    [][]byte
		calls    int
		// fails is nil if the handler's answer must come through.
		fails func(error) bool
	}{
		"an answer":                 {blobs: allowed, calls: 1},
		"one crash is retried":      {failures: []error{crash}, blobs: allowed, calls: 2},
		"two crashes are an outage": {failures: []error{crash, crash}, blobs: allowed, calls: 2, fails: func(err error) bool { return fault.Is(err, fault.Unavailable) }},
		"an exception is not retried": {failures: []error{&engines.Exception{Class: "KeyError", Traceback: "line 1"}}, calls: 1, fails: func(err error) bool {
			raised, ok := errors.AsType[*auth.HandlerException](err)
			return ok && *raised == auth.HandlerException{Class: "KeyError", Traceback: "line 1"}
		}},
		"a cancelled call":         {failures: []error{context.Canceled}, calls: 1, fails: is(context.Canceled)},
		"no answer":                {calls: 1, fails: is(auth.ErrHandler)},
		"a status of a wrong type": {blobs: [][]byte{[]byte(`{"refusal":{"status":"403"}}`)}, calls: 1, fails: is(auth.ErrHandler)},
	} {
		var calls int
		answer, err := handlerpool.New(pool(func(workers.Call) (workers.Reply, error) {
			if calls++; calls <= len(tc.failures) {
				return workers.Reply{}, tc.failures[calls-1]
			}
			return workers.Reply{Blobs: tc.blobs}, nil
		})).Authorize(t.Context(), auth.AuthorizeCall{})
		if calls != tc.calls || tc.fails == nil && (err != nil || string(answer.Result) != "true") || tc.fails != nil && !tc.fails(err) {
			t.Errorf("%s: %d calls, result = %s, error = %v", name, calls, answer.Result, err)
		}
	}
}

func TestTheBodyIsReadOnlyForAHandlerThatAsksForIt(t *testing.T) {
	t.Parallel()
	tooLarge := errors.New("the body is too large")
	for name, tc := range map[string]struct {
		asks    workers.Request
		readErr error
		reads   int
	}{
		"the body":                   {asks: workers.Request{Op: "body"}, reads: 1},
		"a body that cannot be read": {asks: workers.Request{Op: "body"}, readErr: tooLarge, reads: 1},
		"something else":             {asks: workers.Request{Op: "store"}},
	} {
		var reads int
		_, err := handlerpool.New(pool(func(call workers.Call) (workers.Reply, error) {
			return workers.Reply{Blobs: [][]byte{[]byte(`{"user":"ada"}`)}}, call.Serve(tc.asks)
		})).Authenticate(t.Context(), auth.AuthenticateCall{ReadBody: func() ([]byte, error) {
			reads++
			return nil, tc.readErr
		}})
		if reads != tc.reads || !errors.Is(err, tc.readErr) {
			t.Errorf("%s: %d reads, error = %v", name, reads, err)
		}
	}
}
