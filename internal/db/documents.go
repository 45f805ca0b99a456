package db

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/panics"
)

// Document is an argument for a json column that searches look into: a resource's metadata, or a
// Store item's value. The members that the project chooses are encrypted. Nil JSON is NULL.
//
// Query decrypts each column whose name begins with "document_", as it does a Secret.
type Document struct {
	Model keyring.Model
	JSON  []byte
}

// Metadata returns the Document for a resource's metadata.
func Metadata(model keyring.Model, metadata jsonx.Object) Document {
	return Document{model, metadata.JSON()}
}

// DocumentIndex, as the argument after a Document, stands for the jsonb copy of what is not encrypted in that.
var DocumentIndex documentIndex

type documentIndex struct{}

// DocumentColumn is a column that is written as a Document.
type DocumentColumn struct {
	Model       keyring.Model
	Table, Name string
	// Index is the column for the DocumentIndex, or "".
	Index string
	// keys are the columns by which a row that was read is found again.
	keys []string
}

// DocumentColumns lists them all. A table comes before the tables that its rows are copied to.
var DocumentColumns = []DocumentColumn{
	{keyring.Assistant, "assistants", "metadata", "metadata_index", []string{"assistant_id"}},
	{keyring.Assistant, "assistant_versions", "metadata", "metadata_index", []string{"assistant_id"}},
	{keyring.Thread, "threads", "metadata", "metadata_index", []string{"thread_id"}},
	{keyring.Run, "runs", "metadata", "", []string{"run_id"}},
	{keyring.Cron, "crons", "metadata", "metadata_index", []string{"cron_id"}},
	{keyring.StoreItem, "store_items", "value", "value_index", []string{"namespace", "key"}},
}

// Seal returns what a Document and its DocumentIndex are stored as. It is for a caller that writes
// them under another context, or in an array.
func (q qualified) Seal(ctx context.Context, document Document) (stored, index []byte, err error) {
	if document.JSON == nil {
		return nil, nil, nil
	}
	sealed, err := q.keys.Seal(ctx, document.Model, document.JSON)
	if sealed.NeedsKey {
		sealed.JSON = envelope(q.keys, sealed.JSON)
	} else if !sealed.Handled {
		sealed.JSON = unmistakable(sealed.JSON)
	}
	return sealed.JSON, jsonx.ForIndex(sealed.Index), err
}

func (r secretRows) openDocument(stored []byte) ([]byte, error) {
	if !keyring.IsHandled(stored) {
		return r.source.decrypt(stored)
	}
	opened, err := r.source.keys.Open(r.ctx, stored)
	if opened.Replacement != nil {
		for _, column := range DocumentColumns {
			if key := keyOf(r.Rows, column.keys); column.Model == opened.Model && key != nil {
				r.source.replacer.replace(r.ctx, column, key, stored, opened)
			}
		}
	}
	return opened.JSON, err
}

// keyOf returns the current row's values in the named columns, or nil if it lacks one.
func keyOf(rows pgx.Rows, names []string) []any {
	fields, types, key := rows.FieldDescriptions(), pgtype.NewMap(), make([]any, len(names))
	for i, name := range names {
		at := slices.IndexFunc(fields, func(field pgconn.FieldDescription) bool { return field.Name == name })
		if at < 0 || types.Scan(fields[at].DataTypeOID, fields[at].Format, rows.RawValues()[at], &key[i]) != nil {
			return nil
		}
	}
	return key
}

const (
	// Beyond maxPendingBytes a replacement is dropped. The next read brings it again.
	maxPendingBytes = 32 << 20
	// pendingOverhead is about what a waiting goroutine takes.
	pendingOverhead = 8 << 10
	replaceTimeout  = 30 * time.Second
)

// replacer stores the replacements that the decrypt.json handler gives. It works in the background,
// one at a time, because the reader may hold the row's lock or be in a read-only transaction.
type replacer struct {
	db      *DB
	turn    sync.Mutex
	pending atomic.Int64
	// waiting has the stored texts whose replacement is pending, since one request may read a row several times.
	waiting sync.Map
}

func (r *replacer) replace(ctx context.Context, column DocumentColumn, key []any, old []byte, opened keyring.Opened) {
	size, name := int64(len(old)+len(opened.Replacement)+len(opened.JSON)+pendingOverhead), fmt.Sprint(column.Table, key, string(old))
	if r.pending.Load() > maxPendingBytes {
		return
	}
	if _, already := r.waiting.LoadOrStore(name, true); already {
		return
	}
	r.pending.Add(size)
	panics.Go("store a replacement", func() {
		defer r.pending.Add(-size)
		defer r.waiting.Delete(name)
		r.turn.Lock()
		defer r.turn.Unlock()
		ctx, cancel := context.WithTimeout(OnPool(context.WithoutCancel(ctx), general), replaceTimeout)
		defer cancel()
		if err := r.store(ctx, column, key, old, opened); err != nil {
			slog.Warn("could not store the replacement that the decrypt.json handler gave", "table", column.Table, "error", err)
		}
	})
}

// store first checks that the replacement opens, and leaves a row alone that has changed since it was read.
func (r *replacer) store(ctx context.Context, column DocumentColumn, key []any, old []byte, opened keyring.Opened) error {
	again, err := r.db.keys.Open(ctx, opened.Replacement)
	if err != nil {
		return err
	}
	if !jsonx.Contains(again.JSON, opened.JSON) {
		return keyring.HandlerFailed(keyring.DecryptJSON, "reads its replacement as other data")
	}
	conditions := []string{column.Name + `::text = $2`}
	for i, name := range column.keys {
		conditions = append(conditions, fmt.Sprintf(`%s = $%d`, name, i+3))
	}
	query := fmt.Sprintf(`UPDATE cairn.%s SET %s = $1 WHERE %s`, column.Table, column.Name, strings.Join(conditions, " AND "))
	_, err = r.db.Exec(ctx, query, append([]any{opened.Replacement, string(old)}, key...)...)
	return err
}
