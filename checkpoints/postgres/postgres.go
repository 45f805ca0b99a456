// Package postgres keeps checkpoint records in PostgreSQL.
//
// Every change is one statement, so a process that freezes holds no locks.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

const (
	columns = `seq, base, size, kind, run_id, namespace, checkpoint, retired, data`

	// held selects those of the claims in $12 and $13 that still hold. Its lock makes a new claim
	// wait for this statement, so the new writer sees everything that the previous one will ever
	// write. The subqueries hide the arrays' length from the planner, which would otherwise plan
	// every commit again.
	held = `held AS MATERIALIZED (
		SELECT c.storage_key, c.epoch
		FROM unnest((SELECT $12::bigint[]), (SELECT $13::bigint[])) AS c (storage_key, epoch),
		     LATERAL (SELECT FROM cairn.threads t WHERE ` + claimHolds + ` FOR KEY SHARE) AS thread
	)`

	deleteBatch = 2000
)

// incomingFrom returns SQL for a table of the arguments that Rows makes. first is the number of the
// first parameter.
func incomingFrom(first int) string {
	var arrays []string
	for i, kind := range strings.Fields("bigint bigint bigint bigint integer smallint uuid uuid uuid bigint bytea") {
		arrays = append(arrays, fmt.Sprintf("$%d::%s[]", first+i, kind))
	}
	return `(
		SELECT storage_key, epoch, seq, nullif(base, 0) AS base, nullif(size, 0) AS size, kind,
		       run_id, namespace, checkpoint, nullif(retired, 0) AS retired, data
		FROM unnest(` + strings.Join(arrays, ", ") + `) AS r (storage_key, epoch, ` + columns + `)
	) AS incoming`
}

// InsertHeld is SQL that stores the records of the claims in a table held (storage_key, epoch), which must have
// locked their threads. Its arguments are those of Rows, from the given number on.
func InsertHeld(first int) string {
	return `
		INSERT INTO cairn.checkpoint_records AS stored (storage_key, ` + columns + `)
		SELECT storage_key, ` + columns + ` FROM ` + incomingFrom(first) + ` JOIN held USING (storage_key, epoch)`
}

// commitStatement is safe to repeat. If a different record has the same sequence, it violates NOT
// NULL on purpose, so that the conflict is reported and no record is lost.
var commitStatement = `
	WITH ` + held + `, inserted AS (` + InsertHeld(1) + `
		ON CONFLICT (storage_key, seq) DO UPDATE SET data = NULL WHERE stored.data <> excluded.data
	)
	SELECT storage_key, epoch FROM held`

type backend struct {
	db *db.DB
}

// New returns a backend on the database that also holds the threads, whose rows fence its writes.
func New(database *db.DB) checkpoints.Backend { return backend{database} }

func (backend) Name() string { return "postgres" }

// Reachable always succeeds, because without PostgreSQL no run is created or claimed anyway.
func (backend) Reachable() error { return nil }

// Fence has nothing to do: the claim raised the epoch in the thread's row.
func (backend) Fence(context.Context, checkpoints.Claim) error { return nil }

// Audit finds nothing: the records are all that is stored.
func (backend) Audit(context.Context, int64) ([]checkpoints.Damage, error) { return nil, nil }

func (backend) Transient(err error) bool { return db.Transient(err) }

func (b backend) Commit(ctx context.Context, batches []checkpoints.Batch) ([]bool, error) {
	type claim struct{ Thread, Epoch int64 }
	threads, epochs := make([]int64, len(batches)), make([]int64, len(batches))
	for i, batch := range batches {
		threads[i], epochs[i] = batch.Claim.Thread, batch.Claim.Epoch
	}
	result, err := b.db.Query(ctx, commitStatement, append(Rows(batches...), threads, epochs)...)
	if err != nil {
		return nil, err
	}
	holding, err := pgx.CollectRows(result, pgx.RowToStructByPos[claim])
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.ColumnName == "data" {
		return nil, checkpoints.ErrSecondWriter
	} else if db.DiskFull(err) && !slices.ContainsFunc(batches, func(batch checkpoints.Batch) bool { return !batch.Claim.Hold }) {
		// A run waits for space. A claim with Hold serves a request, which gets an
		// error with the cause instead.
		return nil, fault.New(fault.Unavailable, "%v; try again shortly", db.ErrDiskFull)
	} else if err != nil {
		return nil, err
	}
	fenced := make([]bool, len(batches))
	for i := range batches {
		fenced[i] = !slices.Contains(holding, claim{threads[i], epochs[i]})
	}
	return fenced, nil
}

func (b backend) Sweep(ctx context.Context, claim checkpoints.Claim, remove []int64, replace []checkpoints.Record) error {
	query := `
		WITH ` + held + `, removed AS (
			DELETE FROM cairn.checkpoint_records
			WHERE storage_key = (SELECT storage_key FROM held) AND seq = ANY ($14)
		), replaced AS (` + InsertHeld(1) + `
			ON CONFLICT (storage_key, seq) DO UPDATE SET base = excluded.base, retired = excluded.retired, data = excluded.data
		)
		SELECT EXISTS (SELECT FROM held)`

	args := append(Rows(checkpoints.Batch{Claim: claim, Records: replace}), []int64{claim.Thread}, []int64{claim.Epoch}, remove)
	var holds bool
	if err := b.db.QueryRow(ctx, query, args...).Scan(&holds); err != nil {
		return err
	}
	if !holds {
		return checkpoints.ErrFenced
	}
	return nil
}

func (b backend) Copy(ctx context.Context, from, to, below int64) error {
	const query = `
		INSERT INTO cairn.checkpoint_records (storage_key, ` + columns + `)
		SELECT $2, ` + columns + ` FROM cairn.checkpoint_records WHERE storage_key = $1 AND seq < $3 ORDER BY seq
		ON CONFLICT DO NOTHING`
	return b.execWithRetry(ctx, query, from, to, below)
}

func (b backend) Fill(ctx context.Context, thread int64, records []checkpoints.Record) error {
	query := `
		INSERT INTO cairn.checkpoint_records (storage_key, ` + columns + `)
		SELECT storage_key, ` + columns + ` FROM ` + incomingFrom(1) + ` ON CONFLICT DO NOTHING`
	return b.execWithRetry(ctx, query, Rows(checkpoints.Batch{Claim: checkpoints.Claim{Thread: thread}, Records: records})...)
}

// execWithRetry runs a statement that returns nothing, and retries through a short outage.
func (b backend) execWithRetry(ctx context.Context, query string, args ...any) error {
	_, err := db.All(ctx, b.db, pgx.RowTo[int], query, args...)
	return err
}

func (b backend) Delete(ctx context.Context, threads []int64) error {
	// It counts what it found, not what it removed: another replica may be deleting too.
	const query = `
		WITH found AS MATERIALIZED (
			SELECT ctid FROM cairn.checkpoint_records WHERE storage_key = ANY ($1) LIMIT $2
		), removed AS (
			DELETE FROM cairn.checkpoint_records WHERE ctid = ANY (ARRAY(SELECT ctid FROM found))
		)
		SELECT count(*) FROM found`
	for {
		found, err := db.One(ctx, b.db, pgx.RowTo[int], query, threads, deleteBatch)
		if err != nil || found < deleteBatch {
			return err
		}
	}
}

// Rows lays records out as one array for each column of incoming.
func Rows(batches ...checkpoints.Batch) []any {
	var threads, epochs, seqs, bases, sizes, retired []int64
	var kinds []int16
	var runs, namespaces, ids []pgtype.UUID
	var data [][]byte
	for _, batch := range batches {
		for _, r := range batch.Records {
			placed := r.HasKeys()
			threads = append(threads, batch.Claim.Thread)
			epochs = append(epochs, batch.Claim.Epoch)
			seqs = append(seqs, r.Seq)
			kinds = append(kinds, int16(r.Kind))
			data = append(data, r.Data)
			if r.Data == nil {
				data[len(data)-1] = []byte{} // a damaged record from MongoDB has no data, and the column is NOT NULL
			}
			bases = append(bases, r.Base)
			sizes = append(sizes, int64(r.Size))
			retired = append(retired, r.Retired)
			runs = append(runs, pgtype.UUID{Bytes: r.Run, Valid: placed})
			namespaces = append(namespaces, pgtype.UUID{Bytes: r.Namespace, Valid: placed})
			ids = append(ids, pgtype.UUID{Bytes: r.Checkpoint, Valid: placed})
		}
	}
	return []any{threads, epochs, seqs, bases, sizes, kinds, runs, namespaces, ids, retired, data}
}
