package archive

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/resources"
)

// errVoid ends the import of a thread that its archive takes back.
var errVoid = errors.New("the archive takes the thread back")

// Imported is the outcome of an Import.
type Imported struct {
	Counts
	// Skipped were there already, and are as they were.
	Skipped Counts
}

// Import adds what a trusted archive holds, each thread whole or not at all. After an error, the outcome says how far it got.
func (a *Archives) Import(ctx context.Context, in io.Reader) (done Imported, err error) {
	records, err := a.portable("import")
	if err != nil {
		return done, err
	}
	r, err := newReader(in, a.DB.Keys())
	for f := (frame{}); err == nil && f.kind != kindEnd; {
		if f, err = r.next(); err != nil {
			break
		}
		switch f.kind { // the others are within threads, or say nothing
		case kindThread:
			err = a.importThread(ctx, records, r, f, &done)
		case kindAssistant:
			err = importPart[Assistant](ctx, a.DB, f, &done.Assistants, &done.Skipped.Assistants)
		case kindCron:
			err = importPart[Cron](ctx, a.DB, f, &done.Crons, &done.Skipped.Crons)
		case kindItem:
			err = importPart[Item](ctx, a.DB, f, &done.Items, &done.Skipped.Items)
		}
	}
	return done, err
}

type part interface {
	insert(ctx context.Context, tx db.Querier) (bool, error)
}

func importPart[T part](ctx context.Context, database *db.DB, f frame, stored, skipped *int) error {
	parsed, err := parse[T](f)
	if err != nil {
		return err
	}
	fresh := false
	err = database.Tx(ctx, func(tx db.Querier) (err error) {
		fresh, err = parsed.insert(ctx, tx)
		return err
	})
	if err == nil && fresh {
		*stored++
	} else if err == nil {
		*skipped++
	}
	return err
}

func (a *Archives) importThread(ctx context.Context, records checkpoints.Portable, r *reader, f frame, done *Imported) error {
	thread, err := parse[resources.ArchivedThread](f)
	if err != nil {
		return err
	}
	_, err = a.Threads.Import(ctx, &thread, 0, func(ctx context.Context, key int64) (resources.ImportedData, error) {
		return r.contents(ctx, records.Import(key, nil))
	})
	switch {
	case err == nil:
		done.Threads++
	case errors.Is(err, resources.ErrExists):
		for r.previous != kindThreadEnd && r.previous != kindVoid {
			if _, err := r.next(); err != nil {
				return err
			}
		}
		if r.previous == kindThreadEnd {
			done.Skipped.Threads++
		}
	case !errors.Is(err, errVoid):
		return fmt.Errorf("thread %s: %w", thread.ID, err)
	}
	return nil
}

// contents reads a thread to its end.
func (r *reader) contents(ctx context.Context, records *checkpoints.Import) (data resources.ImportedData, err error) {
	for {
		f, err := r.next()
		if err != nil {
			return data, err
		}
		switch f.kind { // the reader lets no other through here
		case kindRecord:
			var record checkpoints.Record
			if record, err = parseRecord(f); err == nil {
				err = records.Add(ctx, record)
			}
		case kindRun:
			var run resources.ArchivedRun
			run, err = parse[resources.ArchivedRun](f)
			data.Runs = append(data.Runs, run)
		case kindVoid:
			err = errVoid
		default:
			data.Imported, err = records.Finish(ctx)
			return data, err
		}
		if err != nil {
			return data, err
		}
	}
}
