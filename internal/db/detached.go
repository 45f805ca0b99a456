package db

import (
	"context"
	"encoding/json"
	"time"
)

// sendTime is how much longer a statement may take for the size of its arguments: a second for each whole MiB.
func sendTime(args []any) time.Duration {
	size := 0
	for _, arg := range args {
		switch arg := arg.(type) {
		case string:
			size += len(arg)
		case []byte:
			size += len(arg)
		case json.RawMessage:
			size += len(arg)
		case []string:
			size += totalLength(arg)
		case [][]byte:
			size += totalLength(arg)
		}
	}
	return time.Duration(size>>20) * time.Second
}

func totalLength[T string | []byte](items []T) (length int) {
	for _, item := range items {
		length += len(item)
	}
	return length
}

type detachedTimerKey struct{}

// Detached runs a commit even if ctx is cancelled, because a caller that disconnects
// must not leave the outcome unknown. It gives up after a timeout, which is longer
// for a statement with large arguments.
func Detached(ctx context.Context, commit func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	timer := time.AfterFunc(requestTimeout, cancel)
	defer timer.Stop()
	err := commit(context.WithValue(ctx, detachedTimerKey{}, timer))
	if err != nil && ctx.Err() != nil {
		return errStalled
	}
	return err
}

// allowForSize restarts the timeout of a Detached call that is about to send large arguments.
func allowForSize(ctx context.Context, args []any) {
	if extra := sendTime(args); extra > 0 {
		if timer, ok := ctx.Value(detachedTimerKey{}).(*time.Timer); ok {
			timer.Reset(requestTimeout + extra)
		}
	}
}
