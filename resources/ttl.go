package resources

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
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
		// Some would mean "at once" and others "never".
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

func storedTTL(policy Policy, minutes float64, refresh bool) string {
	if policy.Strategy == StrategyKeepLatest {
		policy.KeepLast, refresh = max(policy.KeepLast, 1), true
	}
	return string(jsonx.Encode(TTL{policy, minutes, refresh}))
}

// A default that deletes becomes a new thread's own, so that no later change of
// the config can shorten its life. One that prunes is looked up each time.
const (
	defaultToKeep = `CASE WHEN default_ttl->>'strategy' = 'delete' THEN default_ttl END`
	effectiveTTL  = `coalesce(t.ttl, (SELECT default_ttl FROM cairn.retention WHERE default_ttl->>'strategy' = 'keep_latest'))`
)

// expiryOf is when the TTL in the SQL expression ttl runs out, if its clock starts now.
func expiryOf(ttl string) string {
	return `now() + (` + ttl + `->>'ttl_minutes')::float8 * interval '1 minute'`
}

// expiryAfterActivity is the expires_at of thread t when a run has ended or its state was changed.
var expiryAfterActivity = `coalesce((SELECT ` + expiryOf("clock") + ` FROM ` + effectiveTTL + ` clock WHERE clock->'refresh_on_activity' = 'true'), t.expires_at)`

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
		ttl = storedTTL(request.Policy, *minutes, request.RefreshOnActivity != nil && *request.RefreshOnActivity)
	}
	_, err = tx.Exec(ctx, `UPDATE cairn.threads SET ttl = $2, expires_at = `+expiryOf("$2::jsonb")+` WHERE thread_id = $1`, id, ttl)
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

// JSON is the expiry as clients see it.
func (e Expiry) JSON() json.RawMessage {
	if e.TTL.Strategy == "" {
		return nil
	}
	object := jsonx.AsObject(jsonx.Encode(e.TTL))
	if object["expires_at"] = nil; e.At != nil {
		object["expires_at"] = jsonx.Time(*e.At)
	}
	return object.JSON()
}

// Expiry reads a thread's TTL.
func (t *Threads) Expiry(ctx context.Context, thread Thread) (Expiry, error) {
	const query = `
		SELECT coalesce(` + effectiveTTL + `, '{}'), expires_at, coalesce(expires_at <= now(), false)
		FROM cairn.threads t WHERE storage_key = $1`
	expiry, err := db.One(ctx, t.db, pgx.RowToStructByPos[Expiry], query, thread.Key)
	return expiry, orNotFound(err, "thread", thread.ID)
}

// StopClock records that an expiry was dealt with, unless a new TTL was set meanwhile.
func (t *Threads) StopClock(ctx context.Context, thread Thread, expiry Expiry) error {
	_, err := t.db.Exec(ctx, `UPDATE cairn.threads SET expires_at = NULL WHERE storage_key = $1 AND expires_at = $2`, thread.Key, expiry.At)
	return err
}

// PostponeExpiry keeps a thread that cannot be pruned from holding up the others.
func (t *Threads) PostponeExpiry(ctx context.Context, id uuid.UUID) error {
	_, err := t.db.Exec(ctx, `UPDATE cairn.threads SET expires_at = now() + interval '1 hour' WHERE thread_id = $1 AND expires_at <= now()`, id)
	return err
}

// SetRetention makes the project's "checkpointer.ttl" that of every replica.
func (t *Threads) SetRetention(ctx context.Context, retention config.ThreadTTL) error {
	var ttl *string
	if retention.Default > 0 {
		ttl = new(storedTTL(Policy{retention.Strategy, retention.KeepLast}, retention.Default.Minutes(), retention.RefreshOnActivity))
	}
	const query = `UPDATE cairn.retention SET default_ttl = $1, sweep_interval = $2, sweep_limit = $3 RETURNING true`
	_, err := db.One(ctx, t.db, pgx.RowTo[bool], query, ttl, retention.SweepInterval, retention.SweepLimit)
	return err
}

// BeginSweep returns how many threads this replica may sweep now: none unless a sweep is
// due. Taking turns only spares the database, since sweeps that overlap do no harm.
func (t *Threads) BeginSweep(ctx context.Context) (limit int, err error) {
	const query = `UPDATE cairn.retention SET swept_at = now() WHERE swept_at <= now() - sweep_interval RETURNING sweep_limit`
	if err = t.db.QueryRow(ctx, query).Scan(&limit); errors.Is(err, pgx.ErrNoRows) {
		return 0, nil
	}
	return limit, err
}

// isExpired leaves out a thread that is in use. The next sweep looks at it again.
const isExpired = `expires_at <= now() AND status <> 'busy' AND lease_until IS NULL`

// Expired returns the threads that have been due for longest, and extends this replica's turn.
func (t *Threads) Expired(ctx context.Context, limit int) (toDelete, toPrune []uuid.UUID, err error) {
	const query = `
		WITH turn AS (UPDATE cairn.retention SET swept_at = now())
		SELECT array_agg(thread_id) FILTER (WHERE deletes), array_agg(thread_id) FILTER (WHERE deletes IS NOT TRUE) FROM (
			SELECT thread_id, ttl->>'strategy' = 'delete' AS deletes FROM cairn.threads
			WHERE ` + isExpired + ` ORDER BY expires_at LIMIT $1) due`
	err = t.db.QueryRow(ctx, query, limit).Scan(&toDelete, &toPrune)
	return toDelete, toPrune, err
}

// DeleteExpired removes those of a batch that are still expired, and returns their storage keys.
func (t *Threads) DeleteExpired(ctx context.Context, ids []uuid.UUID) ([]int64, error) {
	// IS TRUE keeps the planner to the primary key: it may not know yet that very many threads are due.
	return t.delete(ctx, listing.VisibleTo(nil).And("thread_id = ANY(?)", ids).And(`(ttl->>'strategy' = 'delete' AND `+isExpired+`) IS TRUE`))
}
