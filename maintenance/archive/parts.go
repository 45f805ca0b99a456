package archive

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
)

// What a deployment keeps besides threads. Only the command imports these, from an archive that its operator trusts.

// Assistant is an assistant with its versions.
type Assistant struct {
	ID        uuid.UUID          `json:"assistant_id"`
	Version   int                `json:"version"`
	IsDefault bool               `json:"is_default"`
	CreatedAt time.Time          `json:"created_at"`
	UpdatedAt time.Time          `json:"updated_at"`
	Versions  []AssistantVersion `json:"versions" db:"-"`
}

// AssistantVersion is one version of an Assistant.
type AssistantVersion struct {
	Version     int          `json:"version"`
	GraphID     string       `json:"graph_id"`
	Name        string       `json:"name"`
	Description *string      `json:"description"`
	Config      jsonx.Object `json:"config"`
	Context     jsonx.Object `json:"context"`
	Metadata    jsonx.Object `json:"metadata"`
	CreatedAt   time.Time    `json:"created_at"`
}

// Cron is a cron's row.
type Cron struct {
	ID             uuid.UUID    `json:"cron_id"`
	AssistantID    uuid.UUID    `json:"assistant_id"`
	ThreadID       *uuid.UUID   `json:"thread_id"`
	UserID         *string      `json:"user_id"`
	Schedule       string       `json:"schedule"`
	Timezone       *string      `json:"timezone"`
	EndTime        *time.Time   `json:"end_time"`
	Enabled        bool         `json:"enabled"`
	OnRunCompleted *string      `json:"on_run_completed"`
	Payload        jsonx.Object `json:"payload"`
	Metadata       jsonx.Object `json:"metadata"`
	NextRunDate    *time.Time   `json:"next_run_date"`
	LastRunDate    *time.Time   `json:"last_run_date"`
	CreatedAt      time.Time    `json:"created_at"`
	UpdatedAt      time.Time    `json:"updated_at"`
}

// Item is an item of the Store.
type Item struct {
	Namespace []string        `json:"namespace"`
	Key       string          `json:"key"`
	Value     json.RawMessage `json:"value"`
	// Index is null for the configured fields.
	Index      []string  `json:"index"`
	TTLMinutes *float64  `json:"ttl_minutes"`
	CreatedAt  time.Time `json:"created_at"`
	UpdatedAt  time.Time `json:"updated_at"`
	// Metadata is what an auth handler recorded about the item.
	Metadata json.RawMessage `json:"metadata,omitempty"`
}

// isEdited holds for assistant a if it is more than what a graph gets by itself.
const isEdited = `(NOT a.is_default OR EXISTS (SELECT FROM cairn.assistant_versions v WHERE v.assistant_id = a.assistant_id AND v.version > 1))`

// rest writes all but the threads. Crons come after the threads and assistants that they name.
func (e *export) rest(ctx context.Context, moment db.Querier) error {
	const (
		assistants = `SELECT assistant_id, version, is_default, created_at, updated_at FROM cairn.assistants a WHERE ` + isEdited + ` ORDER BY created_at`
		versions   = `
			SELECT version, graph_id, name, description, config::text AS secret_config, context::text AS secret_context, metadata AS document_metadata, created_at
			FROM cairn.assistant_versions WHERE assistant_id = $1 ORDER BY version`
		crons = `
			SELECT cron_id, assistant_id, thread_id, user_id, schedule, timezone, end_time, enabled, on_run_completed,
				payload::text AS secret_payload, metadata AS document_metadata, next_run_date, last_run_date, created_at, updated_at
			FROM cairn.crons ORDER BY created_at`
		items = `
			SELECT namespace, key, value AS document_value, index_fields, extract(epoch FROM ttl)::float8 / 60, created_at, updated_at, metadata
			FROM cairn.store_items WHERE expires_at IS NULL OR expires_at > now()`
	)
	err := each(ctx, moment, pgx.RowToStructByPos[Assistant], assistants, nil, func(a Assistant) (err error) {
		if a.Versions, err = db.All(ctx, moment, pgx.RowToStructByPos[AssistantVersion], versions, a.ID); err != nil {
			return err
		}
		e.Assistants++
		return e.out.writeJSON(kindAssistant, a)
	})
	if err != nil {
		return err
	}
	err = each(ctx, moment, pgx.RowToStructByPos[Cron], crons, nil, func(c Cron) error {
		e.Crons++
		return e.out.writeJSON(kindCron, c)
	})
	if err != nil {
		return err
	}
	return each(ctx, moment, pgx.RowToStructByPos[Item], items, nil, func(i Item) error {
		e.Items++
		return e.out.writeJSON(kindItem, i)
	})
}

// Each insert reports whether it stored the part. What is there already is left alone.

// insert replaces only a default assistant that nobody has edited.
func (a Assistant) insert(ctx context.Context, tx db.Querier) (bool, error) {
	const (
		free    = `DELETE FROM cairn.assistants a WHERE assistant_id = $1 AND NOT ` + isEdited
		columns = `assistant_id, version, graph_id, name, description, config, context, metadata, metadata_index, created_at`
		values  = `$1, $2, $3, $4, $5, $6, $7, $8, $9, $10`
		current = `INSERT INTO cairn.assistants (` + columns + `, updated_at, is_default) VALUES (` + values + `, $11, $12) ON CONFLICT DO NOTHING`
		version = `INSERT INTO cairn.assistant_versions (` + columns + `) VALUES (` + values + `)`
	)
	args := func(v AssistantVersion, created time.Time, more ...any) []any {
		return append([]any{
			a.ID, v.Version, v.GraphID, v.Name, v.Description, db.Secret(v.Config.JSON()), db.Secret(v.Context.JSON()),
			db.Metadata(keyring.Assistant, v.Metadata), db.DocumentIndex, created,
		}, more...)
	}
	at := slices.IndexFunc(a.Versions, func(v AssistantVersion) bool { return v.Version == a.Version })
	if at < 0 {
		return false, invalid("assistant %s lacks its version %d", a.ID, a.Version)
	}
	if _, err := tx.Exec(ctx, free, a.ID); err != nil {
		return false, err
	}
	stored, err := changed(tx.Exec(ctx, current, args(a.Versions[at], a.CreatedAt, a.UpdatedAt, a.IsDefault)...))
	for _, v := range a.Versions {
		if stored && err == nil {
			_, err = tx.Exec(ctx, version, args(v, v.CreatedAt)...)
		}
	}
	return stored, err
}

// insert passes over a cron whose thread was left out of the archive.
func (c Cron) insert(ctx context.Context, tx db.Querier) (bool, error) {
	const query = `
		INSERT INTO cairn.crons (cron_id, assistant_id, custom_assistant_id, thread_id, user_id, schedule, timezone, end_time, enabled,
			on_run_completed, payload, metadata, metadata_index, next_run_date, last_run_date, created_at, updated_at)
		SELECT $1, $2, (SELECT assistant_id FROM cairn.assistants WHERE assistant_id = $2 AND NOT is_default), $3, $4, $5, $6, $7, $8,
			$9, $10, $11, $12, $13, $14, $15, $16
		WHERE $3::uuid IS NULL OR EXISTS (SELECT FROM cairn.threads WHERE thread_id = $3)
		ON CONFLICT DO NOTHING`
	return changed(tx.Exec(ctx, query, c.ID, c.AssistantID, c.ThreadID, c.UserID, c.Schedule, c.Timezone, c.EndTime, c.Enabled, c.OnRunCompleted,
		db.Secret(c.Payload.JSON()), db.Metadata(keyring.Cron, c.Metadata), db.DocumentIndex, c.NextRunDate, c.LastRunDate, c.CreatedAt, c.UpdatedAt))
}

// insert leaves the embedding to `cairn reindex`, and starts a TTL anew.
func (i Item) insert(ctx context.Context, tx db.Querier) (bool, error) {
	const query = `
		WITH expired AS (DELETE FROM cairn.store_items WHERE namespace = $1 AND key = $2 AND expires_at <= now() RETURNING true)
		INSERT INTO cairn.store_items (namespace, key, etag, value, value_index, index_fields, ttl, expires_at, sweep_at, created_at, updated_at, metadata)
		SELECT $1, $2, gen_random_uuid(), $3, $4, $5, ttl, now() + ttl, now() + ttl, $7, $8, $9
		FROM (SELECT $6::float8 * interval '1 minute' AS ttl, count(*) FROM expired) lifetime
		ON CONFLICT DO NOTHING`
	return changed(tx.Exec(ctx, query, i.Namespace, i.Key, db.Document{Model: keyring.StoreItem, JSON: i.Value}, db.DocumentIndex,
		i.Index, i.TTLMinutes, i.CreatedAt, i.UpdatedAt, []byte(i.Metadata)))
}

func changed(tag pgconn.CommandTag, err error) (bool, error) { return tag.RowsAffected() > 0, err }
