package runtest

import (
	"context"
	"maps"
	"strings"
	"sync"
	"testing"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Body is a request to create a run.
type Body map[string]any

// Say returns a run of "agent" that adds the word to the log, and ends.
func Say(word string) Body { return request(word, "") }

// Held is like Say, but the run then waits for the test, or until it is stopped. With "" it writes nothing first.
func Held(word string) Body { return request(word, "until stopped") }

// Stuck is like Held, but the run takes no notice of being stopped.
func Stuck(word string) Body { return request(word, "regardless") }

func request(word, hold string) Body {
	return Body{"assistant_id": "agent", "input": map[string]string{"say": word, "hold": hold}}
}

// With returns a copy that also has the member.
func (b Body) With(name string, value any) Body {
	b = maps.Clone(b)
	b[name] = value
	return b
}

// Later returns a copy that is not due before Thread.MakeDue.
func (b Body) Later() Body { return b.With("after_seconds", 3600) }

// script is shared by the replicas of one database.
type script struct {
	testEnded <-chan struct{}

	mu sync.Mutex
	// attempts has the held attempts of each run, and said the words that graphs have added to each thread.
	attempts map[string]chan *Attempt
	said     map[string][]string
}

func (s *script) attemptsOf(run string) chan *Attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attempts[run] == nil {
		s.attempts[run] = make(chan *Attempt, 100)
	}
	return s.attempts[run]
}

func (s *script) play(ctx context.Context, replica *Replica, run *enginetest.Run) error {
	input := jsonx.AsObject(run.Request.Input)
	attempt := &Attempt{Run: run, ID: run.Request.RunID.String(), Replica: replica, Stopped: ctx.Done(), result: make(chan error, 1)}
	if word := input.Text("say"); word != "" && !engines.WroteAnything(run.Request.Earlier) {
		if err := attempt.Say(ctx, word); err != nil {
			return err
		}
	}
	stopped := ctx.Done()
	switch input.Text("hold") {
	case "":
		return nil
	case "regardless":
		stopped = s.testEnded
	}
	s.attemptsOf(attempt.ID) <- attempt
	select {
	case err := <-attempt.result:
		return err
	case <-stopped:
		return context.Canceled
	}
}

// Attempt is an attempt of a held run, which waits for End.
type Attempt struct {
	*enginetest.Run
	// ID is the run's.
	ID      string
	Replica *Replica
	// Stopped is closed when the attempt is asked to stop, or has lost its claim.
	Stopped <-chan struct{}
	result  chan error
}

// Attempt waits for the next attempt of a held run, on any replica.
func (r *Replica) Attempt(t testing.TB, run string) *Attempt {
	t.Helper()
	return Receive(t, "an attempt of run "+run, r.script.attemptsOf(run))
}

// Say commits a step that adds the word to the log.
func (a *Attempt) Say(ctx context.Context, word string) error {
	s, thread := a.Replica.script, a.Host.ThreadID.String()
	s.mu.Lock()
	s.said[thread] = append(s.said[thread], word)
	s.mu.Unlock()
	log := strings.TrimSpace(jsonx.AsObject(a.State.Values).Text("log") + " " + word)
	return a.Step(ctx, jsonx.Object{"log": jsonx.Encode(log)})
}

// End has the graph return.
func (a *Attempt) End(err error) { a.result <- err }
