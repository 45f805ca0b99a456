package importer

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// Aegra keeps its resources in tables beside the saver's. Rows are read as JSON, since its releases differ in their columns.

func (d *database) isAegra() bool { return d.has("thread.metadata_json") && d.has("assistant.user_id") }

// aegraNobody is the user id that Aegra records when it runs without auth.
const aegraNobody = "anonymous"

// owned is a row's metadata with its user as the owner, which is where auth filters look.
func owned(metadata, user string) string {
	return `(CASE WHEN jsonb_typeof(` + metadata + `) = 'object' THEN ` + metadata + ` - 'owner' ELSE '{}' END ||
		CASE WHEN ` + user + ` IN ('system', '` + aegraNobody + `') THEN '{}' ELSE jsonb_build_object('owner', ` + user + `) END)`
}

// aegraOwner knows the namespaces under which Aegra's API keeps each user's items.
func (d *database) aegraOwner(namespace []string) string {
	if d.isAegra() && len(namespace) > 1 && namespace[0] == "users" && namespace[1] != aegraNobody {
		return namespace[1]
	}
	return ""
}

func (d *database) assistants(ctx context.Context) ([]assistant, error) {
	if !d.isAegra() {
		return nil, nil
	}
	versions := `NULL`
	if d.has("assistant_versions.version") {
		versions = `(
			SELECT jsonb_agg(to_jsonb(v) || jsonb_build_object('metadata', ` + owned("(to_jsonb(v)->'metadata')", "a.user_id") + `))
			FROM assistant_versions v WHERE v.assistant_id = a.assistant_id)`
	}
	query := `
		SELECT to_jsonb(a) || jsonb_build_object('metadata', ` + owned("(to_jsonb(a)->'metadata')", "user_id") + `, 'versions', ` + versions + `)
		FROM assistant a ORDER BY created_at`
	return readAll(ctx, d, pgx.RowTo[assistant], query)
}

func (d *database) crons(ctx context.Context) ([]cron, error) {
	if !d.isAegra() || !d.has("crons.schedule") {
		return nil, nil
	}
	query := `SELECT to_jsonb(c) || jsonb_build_object('metadata', ` + owned("metadata", "user_id") + `) FROM crons c ORDER BY created_at`
	return readAll(ctx, d, pgx.RowTo[cron], query)
}

// describeAegraThread adds what Aegra knows of a thread, and reports whether it knows the thread.
func (d *database) describeAegraThread(ctx context.Context, tx pgx.Tx, name string, t *thread) (bool, error) {
	ttl := `NULL::jsonb`
	if d.has("thread_ttl.ttl_minutes") {
		ttl = `(SELECT jsonb_build_object('strategy', strategy, 'ttl', ttl_minutes) FROM thread_ttl WHERE thread_id = $1)`
	}
	query := `
		SELECT coalesce(status, ''), ` + owned("metadata_json", "user_id") + `, ` + ttl + `::text, coalesce(created_at, now()), coalesce(updated_at, now())
		FROM thread WHERE thread_id = $1`
	type row struct {
		Status               string
		Metadata             jsonx.Object
		TTL                  []byte
		CreatedAt, UpdatedAt time.Time
	}
	found, err := collect(ctx, tx, pgx.RowToStructByPos[row], query, name)
	if err != nil || len(found) == 0 {
		return false, err
	}
	r := found[0]
	t.Status, t.Metadata, t.TTL, t.CreatedAt, t.UpdatedAt = r.Status, r.Metadata, json.RawMessage(r.TTL), r.CreatedAt, r.UpdatedAt
	if t.write == nil {
		t.StateUpdatedAt = r.UpdatedAt
	}
	return true, nil
}
