package encryption

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

// field is a column that is written as a db.Secret.
type field struct {
	table, column, sqlType string
}

// fields lists every such column. A table comes before the tables that its rows are copied to.
var fields = []field{
	{"assistants", "config", "json"}, {"assistants", "context", "json"},
	{"assistant_versions", "config", "json"}, {"assistant_versions", "context", "json"},
	{"crons", "payload", "json"},
	{"runs", "kwargs", "json"}, {"runs", "error", "json"}, {"runs", "traceback", "json"},
	{"threads", "error", "json"}, {"threads", "values_index", "jsonb"}, {"threads", "copied_config", "json"},
	{"stateless_endings", "run", "json"}, {"stateless_endings", "result", "json"},
	{"idempotency_keys", "request", "bytea"}, {"idempotency_keys", "run", "json"}, {"idempotency_keys", "result", "json"},
	{"webhook_deliveries", "payload", "bytea"},
	{"cache_entries", "value", "json"},
	{"relayed_calls", "request", "bytea"}, {"relayed_calls", "reply", "bytea"},
}

// blocksPerQuery is how many blocks of a table one statement scans. Scanning by physical location
// needs no index, and a row that moves meanwhile is found by the next pass.
const blocksPerQuery = 128

// asBytes and fromBytes are SQL for the column's content, and for a value to put in it.
func (f field) asBytes() string {
	if f.sqlType == "bytea" {
		return f.column
	}
	return `convert_to(` + f.column + `::text, 'UTF8')`
}

func (f field) fromBytes(parameter string) string {
	if f.sqlType == "bytea" {
		return parameter
	}
	return `convert_from(` + parameter + `, 'UTF8')::` + f.sqlType
}

// reencrypt makes one pass over the column.
func (f field) reencrypt(ctx context.Context, database *db.DB, pass *Outcome) error {
	keys := database.Keys()
	stale := `substr(` + f.asBytes() + `, 1, length($3::bytea)) = $3`
	if keys.Encrypts() {
		stale = `NOT ` + stale + ` AND ` + f.asBytes() + ` <> '{}'`
	}
	rewrite := func(place string) error { return f.rewrite(ctx, database, place, pass) }
	return f.eachRow(ctx, database, rewrite, stale, []byte(db.EnvelopePrefix(keys.CurrentID())))
}

// eachRow visits the place of each row that meets a condition, whose arguments begin at $3.
func (f field) eachRow(ctx context.Context, database *db.DB, visit func(place string) error, condition string, args ...any) error {
	list := `SELECT ctid::text FROM cairn.` + f.table + ` WHERE ctid >= $1::text::tid AND ctid < $2::text::tid AND ` + condition
	blocks, err := db.One(ctx, database, pgx.RowTo[int64], `SELECT pg_relation_size('cairn.`+f.table+`') / current_setting('block_size')::bigint`)
	for from := int64(0); err == nil && from < blocks; from += blocksPerQuery {
		var places []string
		places, err = db.All(ctx, database, pgx.RowTo[string], list,
			append([]any{fmt.Sprintf("(%d,0)", from), fmt.Sprintf("(%d,0)", from+blocksPerQuery)}, args...)...)
		for _, place := range places {
			if err == nil {
				err = visit(place)
			}
		}
	}
	if err != nil {
		return fmt.Errorf("encrypt %s.%s anew: %w", f.table, f.column, err)
	}
	return nil
}

// rewrite encrypts one row's field again. It holds no lock while it works, and updates the row only
// if it has not changed since it was read.
func (f field) rewrite(ctx context.Context, database *db.DB, place string, pass *Outcome) error {
	type row struct {
		Version    string
		Plain      []byte
		Unreadable error
	}
	read := `SELECT xmin::text, ` + f.asBytes() + ` AS secret_field, NULL AS unreadable FROM cairn.` + f.table + ` WHERE ctid = $1::text::tid`
	write := `UPDATE cairn.` + f.table + ` SET ` + f.column + ` = ` + f.fromBytes("$3") + ` WHERE ctid = $1::text::tid AND xmin::text = $2 RETURNING true`
	found, err := db.All(ctx, database, pgx.RowToStructByPos[row], read, place)
	if len(found) == 1 && found[0].Unreadable != nil {
		pass.Unreadable++
		return nil
	}
	// A row that was deleted or changed counts too, so that there is another pass.
	pass.Fields++
	if len(found) == 1 {
		_, err = db.All(ctx, database, pgx.RowTo[bool], write, place, found[0].Version, db.Secret(found[0].Plain))
	}
	return err
}
