package resources

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

// protocolModes are all that the thread protocol's channels are made from.
var protocolModes = []string{"values", "updates", "messages-tuple", "custom", "tasks", "tools", "checkpoints"}

// chooseProtocol has a run stream all that the thread protocol needs, if a command starts it. So
// does a run that is left waiting behind such a run and names no modes: that is how useStream queues.
func chooseProtocol(ctx context.Context, tx db.Querier, run *Run, request NewRun, thread Thread) error {
	chosen := request.Protocol
	if !chosen && thread.Busy() && len(request.StreamMode) == 0 && request.Listen == nil {
		active, err := db.All(ctx, tx, scanRun, `SELECT `+runColumns+` FROM cairn.runs r WHERE thread_id = $1 AND `+isActive+` ORDER BY due_at LIMIT 1`, thread.ID)
		if err != nil {
			return err
		}
		chosen = len(active) > 0 && active[0].Kwargs.Protocol
	}
	if kwargs := &run.Kwargs; chosen {
		kwargs.Protocol, kwargs.StreamMode, kwargs.Subgraphs, kwargs.Resumable = true, protocolModes, true, true
	}
	return nil
}

// Busy reports whether the thread has a run that has yet to end.
func (t Thread) Busy() bool { return t.Status == threadBusy }

// Pulse changes when a thread is made, claimed, patched, comes to rest or is deleted.
type Pulse struct {
	Key, Epoch int64
	Status     string
	// Updated is in microseconds, so that two pulses can be compared with ==.
	Updated int64
}

// Pulses leaves out the threads that do not exist.
func (t *Threads) Pulses(ctx context.Context, ids []uuid.UUID) (map[uuid.UUID]Pulse, error) {
	const query = `SELECT thread_id, storage_key, epoch, status, updated_at FROM cairn.threads WHERE thread_id = ANY($1)`
	rows, err := t.db.Query(ctx, query, ids)
	if err != nil {
		return nil, err
	}
	pulses := map[uuid.UUID]Pulse{}
	var id uuid.UUID
	var pulse Pulse
	var updated time.Time
	_, err = pgx.ForEachRow(rows, []any{&id, &pulse.Key, &pulse.Epoch, &pulse.Status, &updated}, func() error {
		pulse.Updated = updated.UnixMicro()
		pulses[id] = pulse
		return nil
	})
	return pulses, err
}

// LastStarted returns the run of the thread that started last, and the epoch of the thread's last attempt.
// That is 0 if there is no such run.
func (r *Runs) LastStarted(ctx context.Context, thread Thread) (Run, int64, error) {
	const query = `
		SELECT ` + runColumns + `, t.run_epoch FROM cairn.runs r JOIN cairn.threads t USING (thread_id)
		WHERE thread_id = $1 AND r.started_at IS NOT NULL ORDER BY r.started_at DESC LIMIT 1`
	type row struct {
		Run
		Epoch int64
	}
	last, err := db.One(ctx, r.db, pgx.RowToStructByPos[row], query, thread.ID)
	if errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return last.Run, last.Epoch, err
}

// LastBranch returns the last run of the past while that a command started from an earlier checkpoint, or the zero Run.
func (r *Runs) LastBranch(ctx context.Context, thread Thread, while time.Duration) (Run, error) {
	const query = `
		SELECT ` + runColumns + ` FROM (SELECT * FROM cairn.runs WHERE thread_id = $1 ORDER BY created_at DESC LIMIT 50) r
		WHERE ` + isActive + ` OR updated_at > now() - $2::interval ORDER BY created_at DESC`
	recent, err := db.All(ctx, r.db, scanRun, query, thread.ID, while)
	for _, run := range recent {
		if run.Kwargs.Protocol && run.Kwargs.Start().ID != "" {
			return run, err
		}
	}
	return Run{}, err
}
