// Package crons keeps schedules in PostgreSQL and turns each of their ticks into one run.
package crons

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/listing"
	"github.com/cairn-server/cairn/resources"
)

// topic is the notice that tells replicas that a cron may be due sooner than they planned.
const topic = "crons"

// Cron is a row of the crons table.
type Cron struct {
	ID, AssistantID uuid.UUID
	// ThreadID is nil for a stateless cron.
	ThreadID           *uuid.UUID
	UserID             string
	Schedule, Timezone string
	EndTime            *time.Time
	Enabled            bool
	OnRunCompleted     string
	Payload, Metadata  jsonx.Object

	NextRunDate, LastRunDate, LastSkipDate *time.Time
	LastSkipReason                         string
	CreatedAt, UpdatedAt                   time.Time
	// Now is the database's clock when the row was read.
	Now time.Time
}

const columns = `cron_id, assistant_id, thread_id, coalesce(user_id, ''), schedule, coalesce(timezone, ''), end_time, enabled,
	coalesce(on_run_completed, ''), payload::text AS secret_payload, metadata AS document_metadata,
	next_run_date, last_run_date, last_skip_date, coalesce(last_skip_reason, ''), created_at, updated_at, clock_timestamp()`

var scanCron = pgx.RowToStructByPos[Cron]

// Thread is the cron's thread, or uuid.Nil.
func (c Cron) Thread() uuid.UUID {
	if c.ThreadID == nil {
		return uuid.Nil
	}
	return *c.ThreadID
}

// Crons keeps crons, and fires them while Run runs.
type Crons struct {
	db         *db.DB
	notices    *db.Notices
	graphs     *queue.Graphs
	assistants *resources.Assistants
	runs       *resources.Runs
	changed    chan struct{}
}

// New returns the crons of a database.
func New(database *db.DB, notices *db.Notices, graphs *queue.Graphs, assistants *resources.Assistants, runs *resources.Runs) *Crons {
	c := &Crons{db: database, notices: notices, graphs: graphs, assistants: assistants, runs: runs, changed: make(chan struct{}, 1)}
	notices.Listen(topic, func(string) {
		select {
		case c.changed <- struct{}{}:
		default:
		}
	})
	return c
}

// Create makes a cron on a thread, or with uuid.Nil a stateless one.
func (c *Crons) Create(ctx context.Context, caller auth.Caller, threadID uuid.UUID, request Request) (created Cron, err error) {
	assistant, err := c.assistants.Get(ctx, caller, request.AssistantID)
	if err == nil {
		err = c.graphs.RequireDeployed(assistant.GraphID)
	}
	if err != nil {
		return Cron{}, err
	}
	const query = `
		INSERT INTO cairn.crons (cron_id, schedule, timezone, end_time, enabled, on_run_completed, payload, metadata, metadata_index,
			next_run_date, thread_id, user_id, assistant_id, custom_assistant_id)
		SELECT $1, $2, nullif($3, ''), $4, $5, nullif($6, ''), $7, $8, $9, $10, $11, nullif($12, ''),
			assistant_id, CASE WHEN NOT is_default THEN assistant_id END
		FROM cairn.assistants WHERE assistant_id = $13 FOR KEY SHARE
		RETURNING ` + columns
	err = c.db.Tx(ctx, func(tx db.Querier) error {
		cron := Cron{ID: uuid.Must(uuid.NewV7()), AssistantID: assistant.ID, Enabled: true, OnRunCompleted: deleteThread}
		if threadID != uuid.Nil {
			cron.ThreadID, cron.OnRunCompleted = &threadID, ""
			if err := lockThread(ctx, tx, caller, threadID, "FOR KEY SHARE"); err != nil {
				return orNotFound(err, "thread", threadID)
			}
		}
		if err := applyNow(ctx, tx, &cron, request); err != nil {
			return err
		}
		cron.actFor(caller, request)
		created, err = db.One(ctx, tx, scanCron, query, append(cron.settings(), cron.ThreadID, jsonx.CleanText(caller.Identity), assistant.ID)...)
		return orNotFound(err, "assistant", assistant.ID)
	})
	if err == nil {
		c.notices.Send(topic, "")
	}
	return created, err
}

// Get returns one cron.
func (c *Crons) Get(ctx context.Context, caller auth.Caller, id uuid.UUID) (Cron, error) {
	return get(ctx, c.db, caller, id, "")
}

func get(ctx context.Context, q db.Querier, caller auth.Caller, id uuid.UUID, lock string) (Cron, error) {
	visible := listing.VisibleTo(caller.Crons()).And("cron_id = ?", id)
	cron, err := db.One(ctx, q, scanCron, `SELECT `+columns+` FROM cairn.crons`+visible.Where()+lock, visible.Args...)
	return cron, orNotFound(err, "cron", id)
}

// Update applies a patch. Metadata is merged by top-level key.
func (c *Crons) Update(ctx context.Context, caller auth.Caller, id uuid.UUID, patch Request) (updated Cron, err error) {
	const query = `
		UPDATE cairn.crons SET schedule = $2, timezone = nullif($3, ''), end_time = $4, enabled = $5, on_run_completed = nullif($6, ''),
			payload = $7, metadata = $8, metadata_index = $9, next_run_date = $10, updated_at = clock_timestamp()
		WHERE cron_id = $1 RETURNING ` + columns
	err = c.db.Tx(ctx, func(tx db.Querier) error {
		cron, err := get(ctx, tx, caller, id, " FOR NO KEY UPDATE")
		if err != nil {
			return err
		}
		if assistant, err := c.assistants.Resolve(patch.AssistantID); err != nil || assistant != cron.AssistantID {
			return fault.New(fault.Invalid, "assistant_id: a cron's assistant cannot be changed; create another cron")
		}
		if err := applyNow(ctx, tx, &cron, patch); err != nil {
			return err
		}
		cron.actFor(caller, patch)
		updated, err = db.One(keyring.WithContext(ctx, cron.actor().Encryption), tx, scanCron, query, cron.settings()...)
		return err
	})
	if err == nil {
		c.notices.Send(topic, "")
	}
	return updated, err
}

// applyNow applies a request as of the database's current time. It reads the clock after the locks
// are taken, so that it does not plan a tick that fired while it waited.
func applyNow(ctx context.Context, tx db.Querier, cron *Cron, request Request) error {
	now, err := db.One(ctx, tx, pgx.RowTo[time.Time], `SELECT clock_timestamp()`)
	if err != nil {
		return err
	}
	return cron.apply(request, now)
}

// settings are the parameters that creating and updating share.
func (c Cron) settings() []any {
	return []any{
		c.ID, c.Schedule, c.Timezone, c.EndTime, c.Enabled, c.OnRunCompleted,
		db.Secret(c.Payload.JSON()), db.Metadata(keyring.Cron, c.Metadata), db.DocumentIndex, c.NextRunDate,
	}
}

// Delete removes a cron. The runs that it has made go on.
func (c *Crons) Delete(ctx context.Context, caller auth.Caller, id uuid.UUID) error {
	visible := listing.VisibleTo(caller.Crons()).And("cron_id = ?", id)
	return c.db.Tx(ctx, func(tx db.Querier) error {
		_, err := db.One(ctx, tx, pgx.RowTo[uuid.UUID], `DELETE FROM cairn.crons`+visible.Where()+` RETURNING cron_id`, visible.Args...)
		return orNotFound(err, "cron", id)
	})
}

// lockThread locks a thread's row. Call it before locking any of the thread's crons, because
// deleting the thread takes the locks in that order.
func lockThread(ctx context.Context, tx db.Querier, caller auth.Caller, id uuid.UUID, lock string) error {
	visible := listing.VisibleTo(caller.Threads()).And("thread_id = ?", id)
	_, err := db.One(ctx, tx, pgx.RowTo[uuid.UUID], `SELECT thread_id FROM cairn.threads`+visible.Where()+" "+lock, visible.Args...)
	return err
}

func orNotFound(err error, resource string, id uuid.UUID) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return fault.New(fault.NotFound, "%s %s not found", resource, id)
	}
	return err
}
