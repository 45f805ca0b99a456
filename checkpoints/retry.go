package checkpoints

import (
	"context"
	"errors"
	"time"
)

// retryingBackend is a backend whose reads and fencing retry through an outage, as commits do. An
// outage must not fail a run or use up its attempts.
type retryingBackend struct{ Backend }

// forClaim returns the storage that a claim's writer uses. A claim with Hold serves a request,
// which should fail instead of waiting for an outage to end.
func (s *storage) forClaim(claim Claim) *storage {
	if claim.Hold {
		return s
	}
	waiting := *s
	waiting.backend = retryingBackend{s.backend}
	return &waiting
}

func (p retryingBackend) Fence(ctx context.Context, claim Claim) error {
	return retryTransient(ctx, p, func(ctx context.Context) error { return p.Backend.Fence(ctx, claim) })
}

func (p retryingBackend) read(ctx context.Context, read func() ([]Record, error)) (records []Record, err error) {
	err = retryTransient(ctx, p, func(context.Context) (err error) {
		records, err = read()
		return err
	})
	return records, err
}

func (p retryingBackend) Checkpoints(ctx context.Context, thread int64, page Page) ([]Record, error) {
	return p.read(ctx, func() ([]Record, error) { return p.Backend.Checkpoints(ctx, thread, page) })
}

func (p retryingBackend) Chains(ctx context.Context, thread int64, values []int64) ([]Record, error) {
	return p.read(ctx, func() ([]Record, error) { return p.Backend.Chains(ctx, thread, values) })
}

func (p retryingBackend) Find(ctx context.Context, thread int64, filter Filter) ([]Record, error) {
	return p.read(ctx, func() ([]Record, error) { return p.Backend.Find(ctx, thread, filter) })
}

// retryTransient repeats a call while it fails transiently or times out, until ctx ends.
func retryTransient(ctx context.Context, backend Backend, change func(context.Context) error) error {
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := change(ctx)
		if err == nil || !backend.Transient(err) && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
