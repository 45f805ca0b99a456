package check

import (
	"context"
	"math/rand/v2"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/engines/plain"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

const pageSize = 1000

// eachPage goes through a table in the order of an id. The query takes the last id, which is null at first, and a limit.
func eachPage[T any](ctx context.Context, q db.Querier, query string, scan pgx.RowToFunc[T], idOf func(T) uuid.UUID, work func([]T) error) error {
	var after *uuid.UUID
	for {
		page, err := db.All(ctx, q, scan, query, after, pageSize)
		if err == nil {
			err = work(page)
		}
		if err != nil || len(page) < pageSize {
			return err
		}
		after = new(idOf(page[pageSize-1]))
	}
}

// pageBy ends a query for eachPage. The first condition is the one that the index serves.
func pageBy(id string) string {
	return id + ` >= coalesce($1::uuid, '` + uuid.Nil.String() + `') AND ` + id + ` IS DISTINCT FROM $1 ORDER BY ` + id + ` LIMIT $2`
}

// thread reads the part of a thread's row that MinSchema has.
func (c *checker) thread(ctx context.Context, id uuid.UUID) (execution.Thread, error) {
	const query = `SELECT storage_key, metadata AS document_metadata, encryption_context, state, state_code FROM cairn.threads WHERE thread_id = $1`
	thread, err := db.One(ctx, c.DB, func(row pgx.CollectableRow) (t execution.Thread, err error) {
		t.ID = id
		return t, row.Scan(&t.Key, &t.Metadata, &t.Encryption, &t.StateRef, &t.StateCode)
	}, query, id)
	return thread, execution.OrNotFound(err, "thread", id)
}

type listedThread struct {
	ID      uuid.UUID
	GraphID string
	// Active is set if the thread's row says that it waits or runs. Settled is set if a run that succeeded left it at rest.
	Active, Settled bool
}

// selectThreads returns every thread that waits or runs, and a sample of each graph's others.
func (c *checker) selectThreads(ctx context.Context) ([]uuid.UUID, error) {
	// A thread that was cancelled in the middle of a step is idle, and so is a copy of it.
	query := `
		SELECT thread_id, metadata_index->>'graph_id', status <> 'idle' OR state_epoch <> epoch,
			coalesce((SELECT r.status = 'success' AND r.updated_at >= t.state_updated_at FROM cairn.runs r
				WHERE r.thread_id = t.thread_id ORDER BY r.created_at DESC LIMIT 1), false)
		FROM cairn.threads t WHERE metadata_index->>'graph_id' <> '' AND state_code <> '` + plain.Type + `' AND ` + pageBy("thread_id")

	var selected []uuid.UUID
	samples, resting := map[string][]uuid.UUID{}, map[string]int{}
	idOf := func(thread listedThread) uuid.UUID { return thread.ID }
	err := eachPage(ctx, c.DB, query, pgx.RowToStructByPos[listedThread], idOf, func(page []listedThread) error {
		for _, thread := range page {
			graph := thread.GraphID
			if c.tally.graphsInUse[graph] = true; !c.covers(graph) {
				continue
			}
			if thread.Active || !thread.Settled && c.mayWait(ctx, thread.ID) {
				selected = append(selected, thread.ID)
				continue
			}
			resting[graph]++
			if c.All || len(samples[graph]) < c.Sample {
				samples[graph] = append(samples[graph], thread.ID)
			} else if at := rand.N(resting[graph]); at < c.Sample {
				samples[graph][at] = thread.ID
			}
		}
		return nil
	})
	counts := &c.tally.counts
	counts.Waiting = len(selected)
	for graph, sample := range samples {
		selected = append(selected, sample...)
		counts.Resting += len(samples[graph])
	}
	for _, count := range resting {
		counts.Skipped += count
	}
	counts.Skipped -= counts.Resting
	return selected, err
}

// mayWait looks at a thread's stored state. If that cannot be read, checking the thread will say why.
func (c *checker) mayWait(ctx context.Context, id uuid.UUID) bool {
	thread, err := c.thread(ctx, id)
	if err != nil {
		return !fault.Is(err, fault.NotFound)
	}
	state, err := c.Resources.States.Stored(ctx, thread)
	return err != nil || len(state.Tasks)+len(state.Next) > 0
}
