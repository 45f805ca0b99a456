package events

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/keyring"
)

// An encrypted batch is encryptedFormat, then a message that holds a plain one.
const encryptedFormat = 2

type encryptedLog struct {
	Log
	keys *keyring.Keyring
}

// Encrypted returns log with its batches encrypted, if keys encrypt.
func Encrypted(log Log, keys *keyring.Keyring) Log { return encryptedLog{log, keys} }

func batchBinding(thread, epoch int64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte("events"), uint64(thread)), uint64(epoch))
}

func encryptBatch(keys *keyring.Keyring, thread, epoch int64, plain []byte) []byte {
	if !keys.Encrypts() {
		return plain
	}
	return keys.Encrypt([]byte{encryptedFormat}, plain, batchBinding(thread, epoch))
}

// batchKey returns the id of the key that a stored batch is encrypted with, or "".
func batchKey(stored []byte) string {
	if len(stored) == 0 || stored[0] != encryptedFormat {
		return ""
	}
	return keyring.IDOf(stored[1:])
}

func decryptBatch(keys *keyring.Keyring, thread, epoch int64, stored []byte) ([]byte, error) {
	if batchKey(stored) == "" {
		return stored, nil
	}
	return keys.Decrypt(stored[1:], batchBinding(thread, epoch))
}

func (l encryptedLog) append(ctx context.Context, b batch, ttl time.Duration) error {
	keys, err := l.keys.For(keyring.WithContext(ctx, b.Encryption))
	if err != nil {
		return err
	}
	b.encoded = encryptBatch(keys, b.Thread, b.Epoch, b.encoded)
	return l.Log.append(ctx, b, ttl)
}

// read decrypts batches. One that fails to decrypt is returned as it is, and then shows as a gap,
// as a damaged one does. A handler may recover, so its failure counts as that of the log.
func (l encryptedLog) read(ctx context.Context, thread, epoch, afterID int64, limit int) ([][]byte, error) {
	batches, err := l.Log.read(ctx, thread, epoch, afterID, limit)
	for i, stored := range batches {
		switch plain, err := decryptBatch(l.keys, thread, epoch, stored); {
		case err == nil:
			batches[i] = plain
		case errors.Is(err, keyring.ErrHandler):
			return nil, err
		default:
			slog.Error("a batch of events cannot be replayed", "error", err)
		}
	}
	return batches, err
}

// Reencrypt encrypts the batches in PostgreSQL with the current key, and returns how many it
// rewrote. It skips those that do not decrypt, since they will soon expire.
func Reencrypt(ctx context.Context, database *db.DB) (rewritten int, err error) {
	const next = `
		SELECT storage_key, epoch, last_id, events FROM cairn.event_batches
		WHERE (storage_key, epoch, last_id) > ($1, $2, $3) ORDER BY 1, 2, 3 LIMIT 20`
	const rewrite = `UPDATE cairn.event_batches SET events = $4 WHERE (storage_key, epoch, last_id) = ($1, $2, $3)`
	type row struct {
		Thread, Epoch, LastID int64
		Events                []byte
	}
	keys := database.Keys()
	for at := (row{}); ; {
		rows, err := db.All(ctx, database, pgx.RowToStructByPos[row], next, at.Thread, at.Epoch, at.LastID)
		if err != nil || len(rows) == 0 {
			return rewritten, err
		}
		for _, at = range rows {
			plain, err := decryptBatch(keys, at.Thread, at.Epoch, at.Events)
			if err != nil || batchKey(at.Events) == keys.CurrentID() {
				continue
			}
			if _, err := database.Exec(ctx, rewrite, at.Thread, at.Epoch, at.LastID, encryptBatch(keys, at.Thread, at.Epoch, plain)); err != nil {
				return rewritten, err
			}
			rewritten++
		}
	}
}
