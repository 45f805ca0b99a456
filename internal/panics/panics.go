// Package panics keeps a panic in one goroutine from ending the whole replica.
//
// Each function logs a panic with its stack and counts it under a task name. The name
// becomes a metric's label, so it must be a constant such as "deliver a webhook".
package panics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/cairn-server/cairn/internal/metrics"
)

// restartDelay keeps a loop that panics every time from flooding the log.
const restartDelay = time.Second

var recovered = metrics.Counter("panics_total", "Panics that the server recovered from. Each is a bug in Cairn.", "task")

// ErrRecovered is wrapped by the error that stands for a panic.
// The panic's value may hold anything, so only the log has it.
var ErrRecovered = errors.New("internal error")

// Catch calls fn and returns its error. If fn panics, it returns an error that wraps ErrRecovered.
// Use it where somebody waits for the result, or where a failure has to be cleaned up.
func Catch(task string, fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			recovered.WithLabelValues(task).Inc()
			slog.Error("recovered from a panic", "task", task, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
			err = fmt.Errorf("%w: could not %s; the server's log has the details", ErrRecovered, task)
		}
	}()
	return fn()
}

// Contain calls fn and reports whether it panicked.
func Contain(task string, fn func()) (panicked bool) {
	return Catch(task, func() error { fn(); return nil }) != nil
}

// Go calls fn in a new goroutine, which a panic only ends.
func Go(task string, fn func()) { go Contain(task, fn) }

// Loop calls loop, and calls it again after each panic. It returns when loop does, or when ctx ends between two calls.
func Loop(ctx context.Context, task string, loop func(context.Context)) {
	for Contain(task, func() { loop(ctx) }) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(restartDelay):
		}
	}
}
