package queue

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Idempotency makes a repeated request give the first one's result. Nil means that none was asked for.
type Idempotency struct {
	key [sha256.Size]byte
	// request is a hash of the body. It is encrypted, because it would let someone confirm a guess at the input.
	request db.Secret
}

// NewIdempotency ties a key to its caller and scope, and to the request that first used it.
func NewIdempotency(caller auth.Caller, scope, key string, request []byte) *Idempotency {
	return &Idempotency{sha256.Sum256(jsonx.Encode([]string{caller.Identity, scope, key})), fmt.Appendf(nil, `"%x"`, sha256.Sum256(request))}
}

// KeyUse is what the first request with a key made.
type KeyUse struct {
	Request     []byte
	ThreadID    uuid.UUID
	RunID       *uuid.UUID
	Run, Result []byte
}

// Take records the key, or returns its earlier use. It waits for a request that has taken the key and not committed yet.
func (i *Idempotency) Take(ctx context.Context, tx db.Querier, thread uuid.UUID, run *uuid.UUID) (*KeyUse, error) {
	for i != nil {
		const insert = `INSERT INTO cairn.idempotency_keys (key, request, thread_id, run_id) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`
		tag, err := tx.Exec(ctx, insert, i.key[:], i.request, thread, run)
		if err != nil || tag.RowsAffected() == 1 {
			return nil, err
		}
		// The lock keeps what the key names from vanishing before the caller has read it, as a stateless run does at its end.
		const query = `
			SELECT request AS secret_request, thread_id, run_id, run::text AS secret_run, result::text AS secret_result
			FROM cairn.idempotency_keys WHERE key = $1 FOR UPDATE`
		earlier, err := db.One(ctx, tx, pgx.RowToAddrOfStructByPos[KeyUse], query, i.key[:])
		switch {
		case errors.Is(err, pgx.ErrNoRows): // it expired just now
		case err == nil && !bytes.Equal(earlier.Request, i.request):
			return nil, fault.New(fault.Invalid, "Idempotency-Key: it was first used with a different request")
		default:
			return earlier, err
		}
	}
	return nil, nil
}

// ThreadOfKey returns the thread that a request with the key has made or run on, or uuid.Nil if there was no such request.
func (q *Queue) ThreadOfKey(ctx context.Context, once *Idempotency) (uuid.UUID, error) {
	if once == nil {
		return uuid.Nil, nil
	}
	id, err := db.One(ctx, q.db, pgx.RowTo[uuid.UUID], `SELECT thread_id FROM cairn.idempotency_keys WHERE key = $1`, once.key[:])
	if errors.Is(err, pgx.ErrNoRows) {
		return uuid.Nil, nil
	}
	return id, err
}

// PointAt makes the key stand for a run that already existed.
func (i *Idempotency) PointAt(ctx context.Context, tx db.Querier, run uuid.UUID) error {
	if i == nil {
		return nil
	}
	_, err := tx.Exec(ctx, `UPDATE cairn.idempotency_keys SET run_id = $2 WHERE key = $1`, i.key[:], run)
	return err
}
