package runner

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/db"
)

const (
	erasureInterval = 2 * time.Second
	// erasureBackoff is the pause after a pass that met runs which cannot be read, as under a key that is missing.
	erasureBackoff = 5 * time.Minute
)

// EraseCredentials takes the credentials out of ended runs that still have them, until ctx ends.
func (r *Runner) EraseCredentials(ctx context.Context) {
	var notBefore time.Time
	every(ctx, erasureInterval, nil, "erase ended runs' credentials", func(ctx context.Context) (failure error) {
		for after, more := uuid.Nil, time.Now().After(notBefore); more; more = after != uuid.Nil {
			err := db.Within(batchPatience, func(ctx context.Context) (err error) {
				after, err = r.options.Runs.EraseCredentials(ctx, after)
				return err
			})(ctx)
			if db.Transient(err) || ctx.Err() != nil {
				return err
			} else if err != nil {
				failure, notBefore = err, time.Now().Add(erasureBackoff)
			}
		}
		return failure
	})
}
