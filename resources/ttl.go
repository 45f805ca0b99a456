package resources

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// The strategies of a Policy.
const (
	StrategyDelete     = "delete"
	StrategyKeepLatest = "keep_latest"
)

// Policy says what of a thread to remove.
type Policy struct {
	Strategy string `json:"strategy" default:"delete" enums:"delete,keep_latest"`
	// KeepLast is how many root checkpoints keep_latest keeps; 0 stands for 1.
	KeepLast int `json:"keep_last,omitempty" minimum:"1" maximum:"2147483647"`
}

// Check implements decode.Checker.
func (p *Policy) Check() error {
	if p.KeepLast != 0 && p.Strategy != StrategyKeepLatest {
		return errors.New("keep_last: it needs the strategy keep_latest")
	}
	return nil
}

// TTLRequest gives a thread a TTL of its own.
type TTLRequest struct {
	Policy
	// Minutes defaults to the project's default_ttl.
	Minutes *float64 `json:"ttl" minimum:"0" maximum:"150000000"`
	// ShownMinutes is Minutes under the name that a reply gives it.
	ShownMinutes      *float64 `json:"ttl_minutes" minimum:"0" maximum:"150000000"`
	RefreshOnActivity *bool    `json:"refresh_on_activity"`
	// Enabled is false to exempt the thread, from the default too.
	Enabled *bool `json:"enabled"`
}

// Check implements decode.Checker.
func (r *TTLRequest) Check() error {
	r.Minutes = cmp.Or(r.Minutes, r.ShownMinutes)
	switch {
	case r.ShownMinutes != nil && *r.ShownMinutes != *r.Minutes:
		return errors.New("ttl_minutes: it is another name for ttl, and the two differ")
	case r.exempts() && (r.Minutes != nil || r.RefreshOnActivity != nil || r.Strategy != StrategyDelete):
		return errors.New("enabled: false means that the thread never expires, so it goes with no other field")
	case r.Minutes != nil && *r.Minutes == 0:
		// Zero is refused because some clients would mean "at once" by it, and others "never".
		return errors.New(`ttl: expected more than 0 minutes; for no expiry send {"enabled": false}`)
	case r.Strategy == StrategyKeepLatest && r.RefreshOnActivity != nil && !*r.RefreshOnActivity:
		return errors.New("refresh_on_activity: it cannot be false with the strategy keep_latest, whose clock always restarts")
	}
	return r.Policy.Check()
}

func (r *TTLRequest) exempts() bool { return r.Enabled != nil && !*r.Enabled }

// TTL is a Policy with a clock. Its JSON is both stored and shown.
type TTL struct {
	Policy
	Minutes           float64 `json:"ttl_minutes"`
	RefreshOnActivity bool    `json:"refresh_on_activity"`
}

// StoredTTL returns the JSON that the tables keep for a TTL.
func StoredTTL(policy Policy, minutes float64, refresh bool) string {
	if policy.Strategy == StrategyKeepLatest {
		policy.KeepLast, refresh = max(policy.KeepLast, 1), true
	}
	return string(jsonx.Encode(TTL{policy, minutes, refresh}))
}

// setTTL starts the clock, unless request is nil.
func setTTL(ctx context.Context, tx db.Querier, id uuid.UUID, request *TTLRequest) (err error) {
	if request == nil {
		return nil
	}
	ttl := "{}"
	if !request.exempts() {
		minutes := request.Minutes
		if minutes == nil {
			if minutes, err = db.One(ctx, tx, pgx.RowTo[*float64], `SELECT (default_ttl->>'ttl_minutes')::float8 FROM cairn.retention`); err != nil {
				return err
			}
		}
		if minutes == nil {
			return fault.New(fault.Invalid, "ttl.ttl: is required, because the project has no checkpointer.ttl.default_ttl")
		}
		ttl = StoredTTL(request.Policy, *minutes, request.RefreshOnActivity != nil && *request.RefreshOnActivity)
	}
	_, err = tx.Exec(ctx, `UPDATE cairn.threads SET ttl = $2, expires_at = `+execution.ExpiryOf("$2::jsonb")+` WHERE thread_id = $1`, id, ttl)
	return err
}

// Expiry is the TTL that applies to a thread.
type Expiry struct {
	// TTL is zero if there is none.
	TTL TTL
	// At is nil while the clock does not run.
	At  *time.Time
	Due bool
}

// Expiry reads a thread's TTL.
func (t *Threads) Expiry(ctx context.Context, thread execution.Thread) (Expiry, error) {
	const query = `
		SELECT coalesce(` + execution.EffectiveTTL + `, '{}'), expires_at, coalesce(expires_at <= now(), false)
		FROM cairn.threads t WHERE storage_key = $1`
	expiry, err := db.One(ctx, t.db, pgx.RowToStructByPos[Expiry], query, thread.Key)
	return expiry, execution.OrNotFound(err, "thread", thread.ID)
}

// defaultToKeep is the SQL for a new thread's own TTL. A default that deletes is copied,
// so that no later change of the config can shorten the thread's life.
const defaultToKeep = `CASE WHEN default_ttl->>'strategy' = 'delete' THEN default_ttl END`
