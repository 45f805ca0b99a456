// Package relay lets a replica have a request answered by a replica of another release.
//
// Replicas do not know one another's addresses, and one that only executes runs serves no API. So a call is a row in the database.
package relay

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/loop"
	"github.com/cairn-server/cairn/internal/panics"
)

const (
	// topicCalls has a release as its key, and topicReplies a call's id.
	topicCalls   = "relayed-calls"
	topicReplies = "relayed-replies"
	// callTimeout is how long a call's row outlives a replica that died while it waited.
	callTimeout = 15 * time.Minute
	// exitTimeout is how long a stopping replica goes on with the calls that it has taken.
	exitTimeout = 2 * time.Second
	// callsPerQuery bounds what one query takes. Another follows at once.
	callsPerQuery = 16
)

var (
	// ErrNotTaken means that the release stopped before any of its replicas began the call.
	ErrNotTaken = errors.New("the release has no replica left")
	// ErrLost means that the call may have been carried out, but no reply will come.
	ErrLost = errors.New("the replica that took the request has stopped")
)

// Relay makes calls, and serves those of other releases.
type Relay struct {
	db      *db.DB
	notices *db.Notices
	replica uuid.UUID
	graphs  *queue.Graphs
	called  loop.Signal
	// waiting has a loop.Signal for the id of each call that this replica has made.
	waiting sync.Map
}

// New returns a relay that takes no calls until Serve.
func New(database *db.DB, notices *db.Notices, replica uuid.UUID, graphs *queue.Graphs) *Relay {
	r := &Relay{db: database, notices: notices, replica: replica, graphs: graphs, called: loop.NewSignal()}
	notices.Listen(topicCalls, func(release string) {
		if release == graphs.Release() {
			r.called.Raise()
		}
	})
	notices.Listen(topicReplies, func(id string) {
		if replied, ok := r.waiting.Load(id); ok {
			replied.(loop.Signal).Raise()
		}
	})
	return r
}

// Call has a replica of the release that executes the graph answer a request. At most one does.
func (r *Relay) Call(ctx context.Context, release, graph string, request []byte) ([]byte, error) {
	id, replied := uuid.New(), loop.NewSignal()
	r.waiting.Store(id.String(), replied)
	defer r.waiting.Delete(id.String())
	defer r.remove(ctx, id)

	const insert = `INSERT INTO cairn.relayed_calls (call_id, release, graph_id, request, expires_at) VALUES ($1, $2, $3, $4, now() + $5::interval)`
	if _, err := r.db.Exec(ctx, insert, id, release, graph, db.Secret(request), callTimeout); err != nil {
		return nil, err
	}
	r.notices.Send(topicCalls, release)
	poll := time.NewTicker(r.notices.PollInterval())
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-replied:
		case <-poll.C:
		}
		if reply, err := r.look(ctx, id); reply != nil || err != nil {
			return reply, err
		}
	}
}

// look returns neither a reply nor an error while a reply can still come.
func (r *Relay) look(ctx context.Context, id uuid.UUID) ([]byte, error) {
	const query = `
		SELECT reply AS secret_reply, taken_by IS NOT NULL, EXISTS (
			SELECT FROM cairn.replicas p WHERE p.expires_at > now() - $2::interval
				AND coalesce(p.replica_id = c.taken_by, p.release = c.release AND c.graph_id = ANY(p.graph_ids)))
		FROM cairn.relayed_calls c WHERE call_id = $1`
	type row struct {
		Reply       []byte
		Taken, Live bool
	}
	call, err := db.One(ctx, r.db, pgx.RowToStructByPos[row], query, id, r.graphs.Grace())
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, ErrLost // A crash of PostgreSQL empties the table.
	case err != nil || call.Reply != nil || call.Live:
		return call.Reply, err
	case call.Taken:
		return nil, ErrLost
	}
	withdrawn, err := r.db.Exec(ctx, `DELETE FROM cairn.relayed_calls WHERE call_id = $1 AND taken_by IS NULL`, id)
	if err == nil && withdrawn.RowsAffected() > 0 {
		err = ErrNotTaken
	}
	return nil, err
}

func (r *Relay) remove(ctx context.Context, id uuid.UUID) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if _, err := r.db.Exec(ctx, `DELETE FROM cairn.relayed_calls WHERE call_id = $1`, id); err != nil {
		slog.Debug("a relayed call is left to expire", "error", err)
	}
}

// Answer serves one request. It returns its reply, and the context under which that is encrypted.
type Answer func(ctx context.Context, request []byte) (context.Context, []byte)

// Serve answers the calls for this replica's release until ctx ends.
func (r *Relay) Serve(ctx context.Context, answer Answer) {
	answering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	var wg sync.WaitGroup
	wg.Go(func() {
		loop.Every(ctx, time.Minute, nil, "remove expired calls", db.WithTimeout(loop.BatchTimeout, r.removeExpired))
	})
	loop.Every(ctx, r.notices.PollInterval(), r.called, "take other releases' calls", db.WithTimeout(loop.QueryTimeout, func(ctx context.Context) error {
		calls, err := r.take(ctx)
		for _, c := range calls {
			wg.Go(func() { r.reply(answering, c, answer) })
		}
		return err
	}))
	defer time.AfterFunc(exitTimeout, cancel).Stop()
	wg.Wait()
}

type call struct {
	ID         uuid.UUID
	Request    []byte
	Unreadable error
}

func (r *Relay) take(ctx context.Context) ([]call, error) {
	const query = `
		UPDATE cairn.relayed_calls SET taken_by = $1 WHERE call_id = ANY(ARRAY(
			SELECT call_id FROM cairn.relayed_calls WHERE taken_by IS NULL AND release = $2 AND graph_id = ANY($3)
			ORDER BY expires_at LIMIT $4 FOR UPDATE SKIP LOCKED))
		RETURNING call_id, request AS secret_request, NULL AS unreadable`
	graphs := r.graphs.Executed()
	if len(graphs) == 0 {
		return nil, nil
	}
	rows, err := r.db.Query(ctx, query, r.replica, r.graphs.Release(), graphs, callsPerQuery)
	if err != nil {
		return nil, err
	}
	calls, err := pgx.CollectRows(rows, pgx.RowToStructByPos[call])
	if len(calls) == callsPerQuery {
		r.called.Raise()
	}
	return calls, err
}

// reply removes a call that it cannot answer, so that its caller does not wait.
func (r *Relay) reply(ctx context.Context, c call, answer Answer) {
	defer r.notices.Send(topicReplies, c.ID.String())
	err := c.Unreadable
	if err == nil {
		err = panics.Catch("answer another release's call", func() error {
			ctx, reply := answer(ctx, c.Request)
			return db.Retry(ctx, func() error {
				_, err := r.db.Exec(ctx, `UPDATE cairn.relayed_calls SET reply = $2 WHERE call_id = $1`, c.ID, db.Secret(reply))
				return err
			})
		})
	}
	if err != nil {
		slog.Warn("could not answer another release's call", "error", err)
		r.remove(ctx, c.ID)
	}
}

func (r *Relay) removeExpired(ctx context.Context) error {
	_, err := r.db.Exec(ctx, `DELETE FROM cairn.relayed_calls WHERE expires_at < now()`)
	return err
}
