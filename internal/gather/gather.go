// Package gather combines concurrent calls of one kind into a single database statement. While
// there are few calls, each runs alone without waiting.
package gather

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cairn-server/cairn/internal/panics"
)

const (
	// maxConcurrent calls or groups run at a time. Further calls wait, and form the next group.
	maxConcurrent = 2
	maxGroupSize  = 128
	// After maxWait a waiting call runs alone, so that a blocked statement does not stall the rest.
	maxWait      = 20 * time.Millisecond
	groupTimeout = 5 * time.Second
)

// Calls gathers calls of one kind, which must be safe to repeat.
type Calls[In, Out any] struct {
	Alone func(context.Context, In) (Out, error)
	// Together makes a group of calls in one try, and returns their results in order. If it fails,
	// each call runs alone.
	Together func(context.Context, []In) ([]Out, error)

	mu      sync.Mutex
	running int
	waiting []*call[In, Out]
}

type call[In, Out any] struct {
	in In
	// out is closed without a value if the call is to run alone.
	out chan Out
}

// Do makes a call. It never joins a statement that has already started, so it sees everything that
// was committed before.
func (c *Calls[In, Out]) Do(ctx context.Context, in In) (none Out, _ error) {
	c.mu.Lock()
	if c.running < maxConcurrent {
		c.running++
		c.mu.Unlock()
		defer c.handOver()
		return c.Alone(ctx, in)
	}
	own := &call[In, Out]{in, make(chan Out, 1)}
	c.waiting = append(c.waiting, own)
	c.mu.Unlock()

	defer time.AfterFunc(maxWait, func() { c.withdraw(own) }).Stop()
	select {
	case out, answered := <-own.out:
		if answered {
			return out, nil
		}
		return c.Alone(ctx, in)
	case <-ctx.Done():
		c.withdraw(own)
		return none, ctx.Err()
	}
}

// withdraw makes a waiting call run alone. It does nothing if a group has taken the call.
func (c *Calls[In, Out]) withdraw(own *call[In, Out]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.waiting, own); i >= 0 {
		c.waiting = slices.Delete(c.waiting, i, i+1)
		close(own.out)
	}
}

// handOver passes the caller's slot to the waiting calls, or frees it.
func (c *Calls[In, Out]) handOver() {
	if group := c.take(); len(group) > 0 {
		go func() {
			for ; len(group) > 0; group = c.take() {
				c.answer(group)
			}
		}()
	}
}

// take returns the next group. If no call is waiting, it frees the caller's slot.
func (c *Calls[In, Out]) take() []*call[In, Out] {
	c.mu.Lock()
	defer c.mu.Unlock()
	group := slices.Clone(c.waiting[:min(len(c.waiting), maxGroupSize)])
	c.waiting = slices.Delete(c.waiting, 0, len(group))
	if len(group) == 0 {
		c.running--
	}
	return group
}

func (c *Calls[In, Out]) answer(group []*call[In, Out]) {
	ctx, cancel := context.WithTimeout(context.Background(), groupTimeout)
	defer cancel()
	ins := make([]In, len(group))
	for i, member := range group {
		ins[i] = member.in
	}
	var outs []Out
	err := panics.Catch("answer gathered calls", func() (err error) {
		if outs, err = c.Together(ctx, ins); err == nil && len(outs) != len(ins) {
			return fmt.Errorf("%d answers for %d calls", len(outs), len(ins))
		}
		return err
	})
	for i, member := range group {
		if err == nil {
			member.out <- outs[i]
		}
		close(member.out)
	}
}
