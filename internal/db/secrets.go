package db

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/cairn-server/cairn/internal/keyring"
)

// Secret is a JSON argument, for a json or bytea column, that is encrypted if there is a key. Nil
// is NULL. A []Secret becomes a text[].
//
// Query decrypts each column whose name begins with "secret_". A row that it cannot decrypt fails
// the scan, unless the statement also selects NULL AS unreadable and scans that into an error
// variable, which then receives the cause.
type Secret []byte

// An encrypted Secret is a JSON string that consists of envelopeStart, the key's id, a colon and
// the message in base64.
const envelopeStart = `"cairn:aes:`

var secretBinding = []byte("field")

// Keys are those that the database was opened with.
func (d *DB) Keys() *keyring.Keyring { return d.keys }

// EnvelopePrefix returns the start of every Secret that is encrypted with the given key, or with
// any key if keyID is "".
func EnvelopePrefix(keyID string) string { return envelopeStart + keyID }

func envelope(keys *keyring.Keyring, plain []byte) []byte {
	start := []byte(EnvelopePrefix(keys.CurrentID()) + ":")
	return append(base64.StdEncoding.AppendEncode(start, keys.Encrypt(nil, plain, secretBinding)), '"')
}

func (q qualified) encrypt(ctx context.Context, plain Secret) ([]byte, error) {
	// {} is not encrypted. It has nothing to hide, and this way a default assistant stays readable
	// after a key is lost.
	if plain == nil || string(plain) == "{}" {
		return plain, nil
	}
	switch keys, err := q.keys.For(ctx); {
	case err != nil:
		return nil, err
	case keys.Encrypts():
		return envelope(keys, plain), nil
	}
	return unmistakable(plain), nil
}

// unmistakable keeps a user's JSON from being taken for an encrypted one. It escapes a letter, which does not change the value.
func unmistakable(plain []byte) []byte {
	if bytes.HasPrefix(plain, []byte(envelopeStart)) || keyring.IsHandled(plain) {
		return bytes.Replace(plain, []byte("c"), []byte(`\u0063`), 1)
	}
	return plain
}

func (q qualified) decrypt(stored []byte) ([]byte, error) {
	rest, encrypted := bytes.CutPrefix(stored, []byte(envelopeStart))
	if !encrypted {
		return stored, nil
	}
	id, encoded, _ := bytes.Cut(bytes.TrimSuffix(rest, []byte(`"`)), []byte(":"))
	message, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if err != nil || keyring.IDOf(message) != string(id) {
		return nil, keyring.ErrAltered
	}
	return q.keys.Decrypt(message, secretBinding)
}

// encryptAll returns a copy of args with each Secret and Document encrypted. It does not modify
// args, because the statement may be repeated with them.
func (q qualified) encryptAll(ctx context.Context, args []any) (_ []any, err error) {
	args = slices.Clone(args)
	var index []byte
	for i := 0; i < len(args) && err == nil; i++ {
		switch arg := args[i].(type) {
		case Secret:
			args[i], err = q.encrypt(ctx, arg)
		case Document:
			args[i], index, err = q.Seal(ctx, arg)
		case documentIndex:
			args[i] = index
		case uuid.UUID:
			// pgx would otherwise convert it to text first.
			args[i] = pgtype.UUID{Bytes: arg, Valid: true}
		case []Secret:
			texts := make([]string, len(arg))
			for j := 0; j < len(arg) && err == nil; j++ {
				var text []byte
				text, err = q.encrypt(ctx, arg[j])
				texts[j] = string(text)
			}
			args[i] = texts
		}
	}
	return args, err
}

const secretColumn, documentColumn = "secret_", "document_"

func (q qualified) decrypting(ctx context.Context, sql string, rows pgx.Rows) pgx.Rows {
	// A cursor's columns are not in the statement that fetches them.
	if !strings.Contains(sql, secretColumn) && !strings.Contains(sql, documentColumn) && !strings.HasPrefix(sql, "FETCH") {
		return rows
	}
	return secretRows{rows, q, ctx}
}

type secretRows struct {
	pgx.Rows
	source qualified
	// ctx is the query's.
	ctx context.Context
}

func (r secretRows) Scan(targets ...any) error {
	fields, scanned := r.FieldDescriptions(), slices.Clone(targets)
	if len(fields) != len(targets) {
		return fmt.Errorf("scan %d columns into %d targets", len(fields), len(targets))
	}
	stored := make([][]byte, len(fields))
	var unreadable *error
	for i, field := range fields {
		if strings.HasPrefix(field.Name, secretColumn) || strings.HasPrefix(field.Name, documentColumn) {
			scanned[i] = &stored[i]
		} else if target, ok := targets[i].(*error); ok {
			unreadable, scanned[i] = target, nil
		}
	}
	if err := r.Rows.Scan(scanned...); err != nil {
		return err
	}
	for i, data := range stored {
		if data == nil {
			continue
		}
		if err := r.decryptInto(fields[i].Name, data, targets[i]); err != nil {
			_, name, _ := strings.Cut(fields[i].Name, "_")
			err = fmt.Errorf("read the stored %s: %w", name, err)
			if unreadable == nil {
				return err
			}
			*unreadable = err
		}
	}
	return nil
}

func (r secretRows) decryptInto(column string, stored []byte, target any) error {
	open := r.source.decrypt
	if strings.HasPrefix(column, documentColumn) {
		open = r.openDocument
	}
	plain, err := open(stored)
	if err != nil {
		return err
	}
	switch raw := target.(type) {
	case *[]byte:
		*raw = plain
	case *json.RawMessage:
		*raw = plain
	case json.Unmarshaler:
		// json.Unmarshal would first scan the whole text twice more.
		return raw.UnmarshalJSON(plain)
	default:
		return json.Unmarshal(plain, target)
	}
	return nil
}
