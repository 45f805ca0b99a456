package db

import (
	"bytes"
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

func (q qualified) encrypt(plain Secret) []byte {
	// {} is not encrypted. It has nothing to hide, and this way a default assistant stays readable
	// after a key is lost.
	if plain != nil && string(plain) != "{}" && q.keys.Encrypts() {
		envelope := []byte(EnvelopePrefix(q.keys.CurrentID()) + ":")
		return append(base64.StdEncoding.AppendEncode(envelope, q.keys.Encrypt(nil, plain, secretBinding)), '"')
	}
	if bytes.HasPrefix(plain, []byte(envelopeStart)) {
		// Escape the first letter, which keeps the string's value, so that no user's text is
		// mistaken for an envelope.
		return slices.Concat([]byte(`"\u0063`), plain[2:])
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

// encryptAll returns a copy of args with each Secret encrypted. It does not modify args, because
// the statement may be repeated with them.
func (q qualified) encryptAll(args []any) []any {
	args = slices.Clone(args)
	for i, arg := range args {
		switch arg := arg.(type) {
		case Secret:
			args[i] = q.encrypt(arg)
		case uuid.UUID:
			// pgx would otherwise convert it to text first.
			args[i] = pgtype.UUID{Bytes: arg, Valid: true}
		case []Secret:
			texts := make([]string, len(arg))
			for j := range arg {
				texts[j] = string(q.encrypt(arg[j]))
			}
			args[i] = texts
		}
	}
	return args
}

const secretColumn = "secret_"

func (q qualified) decrypting(sql string, rows pgx.Rows) pgx.Rows {
	// A cursor's columns are not in the statement that fetches them.
	if !strings.Contains(sql, secretColumn) && !strings.HasPrefix(sql, "FETCH") {
		return rows
	}
	return secretRows{rows, q}
}

type secretRows struct {
	pgx.Rows
	source qualified
}

func (r secretRows) Scan(targets ...any) error {
	fields, scanned := r.FieldDescriptions(), slices.Clone(targets)
	if len(fields) != len(targets) {
		return fmt.Errorf("scan %d columns into %d targets", len(fields), len(targets))
	}
	stored := make([][]byte, len(fields))
	var unreadable *error
	for i, field := range fields {
		if strings.HasPrefix(field.Name, secretColumn) {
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
		if err := r.source.decryptInto(data, targets[i]); err != nil {
			err = fmt.Errorf("read the stored %s: %w", strings.TrimPrefix(fields[i].Name, secretColumn), err)
			if unreadable == nil {
				return err
			}
			*unreadable = err
		}
	}
	return nil
}

func (q qualified) decryptInto(stored []byte, target any) error {
	plain, err := q.decrypt(stored)
	if err != nil {
		return err
	}
	switch raw := target.(type) {
	case *[]byte:
		*raw = plain
	case *json.RawMessage:
		*raw = plain
	default:
		return json.Unmarshal(plain, target)
	}
	return nil
}
