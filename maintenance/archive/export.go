package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/vet"
	"github.com/cairn-server/cairn/resources"
)

const (
	// downloadBuffer is how much of a download waits in memory, so that most failures can still be answered with an HTTP status.
	downloadBuffer = 4 << 20
	exportTries    = 3
)

// Archives exports and imports one deployment's data.
type Archives struct {
	DB      *db.DB
	Threads *resources.Threads
	States  *resources.States
	Editor  *resources.Editor
	Saver   checkpoints.Saver
	Version string
	// Lease is how long an uploaded thread is claimed for at first.
	Lease time.Duration
	// Rules and UploadLimit are what an upload must keep to.
	Rules       vet.Rules
	UploadLimit int64
}

func (a *Archives) portable(feature string) (checkpoints.Portable, error) {
	if err := checkpoints.RequireRecords(a.Saver, feature); err != nil {
		return nil, err
	}
	return a.Saver.(checkpoints.Portable), nil
}

type header struct {
	Version   string    `json:"cairn_version"`
	CreatedAt time.Time `json:"created_at"`
}

// Counts is how much was exported or imported.
type Counts struct {
	Threads, Assistants, Crons, Items int
}

// Exported is the outcome of an Export.
type Exported struct {
	Counts
	// InUse counts threads whose pending and running runs were left out.
	InUse int
	// AlteredRecords were left out of threads that work without them.
	AlteredRecords int
	// Failed has an error for each thread that was left out, because it is damaged or under an abandoned key.
	Failed []error
}

type export struct {
	*Archives
	Exported
	records checkpoints.Portable
	out     *writer
	// view is nil if errors are exported as they are stored.
	view *errortext.View
}

func (a *Archives) begin(out io.Writer, keys *keyring.Keyring) (*export, error) {
	records, err := a.portable("export")
	if err != nil {
		return nil, err
	}
	e := &export{Archives: a, records: records, out: newWriter(out, keys, downloadBuffer)}
	return e, e.out.writeJSON(kindHeader, header{a.Version, time.Now().UTC()})
}

// Download writes an archive of one thread, unencrypted. It has no more of exceptions' text than the view shows.
func (a *Archives) Download(ctx context.Context, out io.Writer, thread execution.Thread, view errortext.View) error {
	e, err := a.begin(out, nil)
	if err == nil {
		if !view.Full {
			e.view = &view
		}
		err = e.thread(ctx, nil, thread.Key)
	}
	if fault.Is(err, fault.NotFound) {
		return fault.New(fault.NotFound, "thread %s not found", thread.ID)
	} else if err != nil {
		return err
	}
	return e.out.close()
}

// Export writes an archive of some threads, or with none named of everything, as it was at one moment.
// It holds up no run. Keys that encrypt make the archive encrypted.
func (a *Archives) Export(ctx context.Context, out io.Writer, keys *keyring.Keyring, only []uuid.UUID) (Exported, error) {
	for _, id := range only {
		if _, err := a.Threads.Get(ctx, auth.System, id); err != nil {
			return Exported{}, err
		}
	}
	e, err := a.begin(out, keys)
	if err != nil {
		return Exported{}, err
	}
	begun := false
	err = a.DB.Tx(ctx, func(moment db.Querier) error {
		if begun {
			return errors.New("the connection to the database was lost half-way")
		}
		begun = true
		const hold = `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0`
		if _, err := moment.Exec(ctx, hold); err != nil {
			return err
		}
		if err := e.threads(ctx, moment, only); err != nil || only != nil {
			return err
		}
		return e.rest(ctx, moment)
	})
	if err == nil {
		err = e.out.close()
	}
	return e.Exported, err
}

func (e *export) threads(ctx context.Context, moment db.Querier, only []uuid.UUID) error {
	type row struct {
		ID  uuid.UUID
		Key int64
	}
	const query = `SELECT thread_id, storage_key FROM cairn.threads WHERE $1::uuid[] IS NULL OR thread_id = ANY($1) ORDER BY storage_key`
	return each(ctx, moment, pgx.RowToStructByPos[row], query, []any{only}, func(thread row) error {
		err := e.thread(ctx, moment, thread.Key)
		if errors.Is(err, checkpoints.ErrDamaged) || errors.Is(err, keyring.ErrAltered) || errors.Is(err, keyring.ErrMissingKey) {
			e.Failed = append(e.Failed, fmt.Errorf("thread %s: %w", thread.ID, err))
		} else if !fault.Is(err, fault.NotFound) {
			return err
		}
		return nil
	})
}

// each visits a query's rows without holding them all. q is a transaction, and is free during visit.
func each[T any](ctx context.Context, q db.Querier, scan pgx.RowToFunc[T], query string, args []any, visit func(T) error) error {
	// The statement is not prepared, because FETCH returns other columns for each cursor.
	if _, err := q.Exec(ctx, `DECLARE parts NO SCROLL CURSOR FOR `+query, append([]any{pgx.QueryExecModeDescribeExec}, args...)...); err != nil {
		return err
	}
	for {
		rows, err := db.All(ctx, q, scan, `FETCH 50 FROM parts`, pgx.QueryExecModeDescribeExec)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			_, err := q.Exec(ctx, `CLOSE parts`)
			return err
		}
		for _, row := range rows {
			if err := visit(row); err != nil {
				return err
			}
		}
	}
}

// thread writes a thread as the transaction moment sees it. Its records are read outside that transaction, and differ only
// if a prune or a deletion has come between. The thread is then written again, as it is now.
func (e *export) thread(ctx context.Context, moment db.Querier, key int64) error {
	snapshot, err := e.Threads.Snapshot(ctx, moment, key)
	if err != nil {
		return err
	}
	for tries := 1; ; tries++ {
		row := snapshot.Archived()
		if e.view != nil {
			row.Error = e.view.Error(row.Error)
		}
		if err := e.out.writeJSON(kindThread, row); err != nil {
			return err
		}
		altered, err := e.contents(ctx, snapshot)
		// A thread that is gone may have been half deleted while it was read.
		now, gone := e.Threads.Snapshot(ctx, nil, key)
		if err == nil && gone == nil {
			e.Counts.Threads, e.AlteredRecords = e.Counts.Threads+1, e.AlteredRecords+altered
			if snapshot.InUse() {
				e.InUse++
			}
			return e.out.write(kindThreadEnd, nil)
		}
		if err := cmp.Or(e.out.write(kindVoid, nil), gone); err != nil {
			return err
		}
		swept := errors.Is(err, checkpoints.ErrSwept)
		if !swept && (!errors.Is(err, checkpoints.ErrDamaged) || now.Epoch == snapshot.Epoch && !snapshot.Claimed) {
			return err
		}
		if tries == exportTries && swept {
			return fault.New(fault.Unavailable, "thread %s: %w, %d times over", snapshot.ID, err, tries)
		} else if tries == exportTries {
			return err
		}
		snapshot = now
	}
}

func (e *export) contents(ctx context.Context, snapshot resources.Snapshot) (altered int, err error) {
	source := snapshot.Source()
	if e.view != nil {
		source.Redaction = redactionFor(*e.view)
	}
	if snapshot.Archived().StateIsCurrent {
		state, err := e.States.Stored(ctx, snapshot.Thread)
		if err != nil {
			return 0, err
		}
		source.Head = state.CheckpointID()
	}
	altered, err = e.records.Export(ctx, source, func(record checkpoints.Record) error { return e.out.write(kindRecord, encodeRecord(record)) })
	if err != nil {
		return 0, err
	}
	return altered, e.Threads.EachRun(ctx, snapshot.Runs, func(run resources.ArchivedRun) error {
		if e.view != nil {
			run.Error, run.Traceback = e.view.Error(run.Error), nil
		}
		return e.out.writeJSON(kindRun, run)
	})
}
