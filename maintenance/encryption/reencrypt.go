package encryption

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/migrations"
)

// maxPasses makes Reencrypt give up on threads that are always busy, or on a replica that keeps
// writing without the current key.
const maxPasses = 5

// Outcome is what Reencrypt did.
type Outcome struct {
	// Records, Fields and EventBatches were rewritten.
	Records, Fields, EventBatches int
	// Unreadable records and fields are damaged or under a lost key, and stay as they are.
	Unreadable int
	// Busy threads could not be claimed.
	Busy []uuid.UUID
	// Retired names the keys that nothing needs any more.
	Retired []string
}

// Reencrypt encrypts all stored data with the current key, or decrypts it if there is none, and
// then retires the old keys. It is safe while replicas are running. The function threads makes one
// pass over the checkpoints.
func Reencrypt(ctx context.Context, database *db.DB, old []OldKey, threads func(context.Context, *Outcome) error) (total Outcome, err error) {
	// Rows move and threads are copied meanwhile, so the work is done only when a
	// pass finds nothing.
	for passes := 1; ; passes++ {
		pass, err := onePass(ctx, database, threads)
		total.Records, total.Fields, total.EventBatches = total.Records+pass.Records, total.Fields+pass.Fields, total.EventBatches+pass.EventBatches
		total.Unreadable, total.Busy = pass.Unreadable, pass.Busy
		if err != nil {
			return total, err
		}
		if pass.Records+pass.Fields+pass.EventBatches+len(pass.Busy) == 0 {
			break
		}
		if len(pass.Busy) > 0 {
			err = sleep(ctx, 500*time.Millisecond)
		}
		switch {
		case err != nil:
			return total, err
		case passes < maxPasses:
		case len(pass.Busy) > 0:
			return total, fmt.Errorf("threads with a pending or running run, or still being copied or imported, are not done (%d, such as %s): run it again when they are free", len(pass.Busy), pass.Busy[0])
		default:
			return total, errors.New("data keeps appearing that is not under the current key: give every replica this LANGGRAPH_AES_KEY, and run it again")
		}
	}
	if schema, err := migrations.StatusOf(ctx, database); err != nil {
		return total, err
	} else if schema.Unknown > 0 && len(old) > 0 {
		return total, errors.New("no key is retired, since a newer Cairn has migrated the database and may have encrypted columns that this one does not know: run it again with that version")
	}
	for _, key := range old {
		if key.ID == keyring.HandlersID && total.Unreadable > 0 {
			return total, errors.New("encryption.path is not retired, since its handlers may yet read what is left: run it again, or delete that data first")
		}
		if err := retire(ctx, database, key); err != nil {
			return total, err
		}
		total.Retired = append(total.Retired, key.ID)
	}
	return total, nil
}

func onePass(ctx context.Context, database *db.DB, threads func(context.Context, *Outcome) error) (pass Outcome, err error) {
	if err := threads(ctx, &pass); err != nil {
		return pass, err
	}
	for _, field := range fields {
		if err := field.reencrypt(ctx, database, &pass); err != nil {
			return pass, err
		}
	}
	for _, column := range db.DocumentColumns {
		if err := documents(column).reencrypt(ctx, database, &pass); err != nil {
			return pass, err
		}
	}
	pass.EventBatches, err = events.Reencrypt(ctx, database)
	return pass, err
}
