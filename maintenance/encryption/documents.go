package encryption

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// documents is a column of metadata or Store values.
type documents db.DocumentColumn

// reencrypt makes one pass over the column. SQL cannot tell which rows have a key that
// LANGGRAPH_AES_JSON_KEYS lists, so with that setting it reads them all.
func (d documents) reencrypt(ctx context.Context, database *db.DB, pass *Outcome) error {
	rewrite := func(place string) error { return d.rewrite(ctx, database, place, pass) }
	return field{table: d.Table, column: d.Name}.eachRow(ctx, database, rewrite,
		`($3 OR left(`+d.Name+`::text, 1) IN ('"', '['))`, database.Keys().EncryptsDocuments())
}

// rewrite stores a row's document as a new write would, if that differs in its key or in what can be searched.
func (d documents) rewrite(ctx context.Context, database *db.DB, place string, pass *Outcome) error {
	type row struct {
		Version              string
		Stored, Plain, Index []byte
		Unreadable           error
	}
	read := fmt.Sprintf(`SELECT xmin::text, %[1]s::text, %[1]s::text AS document_field, %s::text, NULL AS unreadable FROM cairn.%s WHERE ctid = $1::text::tid`,
		d.Name, cmp.Or(d.Index, "NULL"), d.Table)
	found, err := db.All(ctx, database, pgx.RowToStructByPos[row], read, place)
	if len(found) == 0 {
		// The row has moved, or is gone. The next pass tells which.
		pass.Fields++
		return err
	}
	old := found[0]
	if old.Unreadable != nil {
		pass.Unreadable++
		return nil
	}
	stored, index, err := database.Seal(ctx, db.Document{Model: d.Model, JSON: old.Plain})
	current := []byte(db.EnvelopePrefix(database.Keys().CurrentID()))
	sameKey := bytes.Equal(stored, old.Stored) || bytes.HasPrefix(stored, current) && bytes.HasPrefix(old.Stored, current)
	if err != nil || sameKey && (d.Index == "" || jsonx.Contains(index, old.Index) && jsonx.Contains(old.Index, index)) {
		return err
	}
	pass.Fields++
	set, args := d.Name+` = $3`, []any{place, old.Version, stored}
	if d.Index != "" {
		set, args = set+`, `+d.Index+` = $4`, append(args, index)
	}
	_, err = db.All(ctx, database, pgx.RowTo[bool], `UPDATE cairn.`+d.Table+` SET `+set+` WHERE ctid = $1::text::tid AND xmin::text = $2 RETURNING true`, args...)
	return err
}
