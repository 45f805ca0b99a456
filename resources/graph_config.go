package resources

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/plain"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// lastKwargs returns those of the last run with which a thread's graph wrote to it, or pgx.ErrNoRows.
func lastKwargs(ctx context.Context, q db.Querier, thread execution.Thread) (execution.Kwargs, error) {
	// A run that never started, one that was refused, or one of another graph, has written none of what this graph reads.
	query := `SELECT r.kwargs::text AS secret_kwargs FROM cairn.runs r
		WHERE thread_id = $1 AND started_at IS NOT NULL AND NOT untouched AND ` + queue.RunGraph + ` = $2 ORDER BY created_at DESC LIMIT 1`
	return db.One(ctx, q, pgx.RowTo[execution.Kwargs], query, thread.ID, jsonx.CleanText(thread.GraphID()))
}

// lastConfig returns the config with which a thread's graph last wrote to it, or to the thread that it is a copy of.
// It is nil if there is none.
func lastConfig(ctx context.Context, q db.Querier, thread execution.Thread) (jsonx.Object, error) {
	last, err := lastKwargs(ctx, q, thread)
	if err == nil && last.GraphID() == thread.GraphID() {
		return engines.FromHead(last.Config), nil
	}
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return nil, err
	}
	const copied = `SELECT copied_config::text AS secret_config FROM cairn.threads WHERE storage_key = $1 AND copied_config IS NOT NULL`
	found, err := db.All(ctx, q, pgx.RowTo[[]byte], copied, thread.Key)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	config := jsonx.AsObject(found[0])
	configurable := jsonx.AsObject(config["configurable"])
	if configurable == nil || configurable.Text("graph_id") != thread.GraphID() {
		return nil, nil
	}
	configurable["thread_id"] = jsonx.Encode(thread.ID)
	config["configurable"] = configurable.JSON()
	return config, nil
}

// configForCopy is what a copy keeps of its original's last config, so that a factory builds the same graph for both.
// It leaves out the original's id, which must not outlive the original.
func configForCopy(ctx context.Context, q db.Querier, source execution.Thread) (db.Secret, error) {
	config, err := lastConfig(ctx, q, source)
	if config == nil {
		return nil, err
	}
	configurable := jsonx.AsObject(config["configurable"])
	delete(configurable, "thread_id")
	config["configurable"] = configurable.JSON()
	return db.Secret(config.JSON()), nil
}

// GraphConfig returns the config with which a thread's graph is built outside runs: its last run's, so
// that a factory builds the same graph again, or else its assistant's. It fails if this replica has no such graph.
func (s *States) GraphConfig(ctx context.Context, thread execution.Thread) (jsonx.Object, error) {
	if thread.IsPlain() {
		return nil, plain.Refusal(thread.ID)
	}
	if thread.GraphID() == "" {
		return nil, fault.New(fault.Unsuitable, "thread %s has no graph yet: run one on it, or set metadata.graph_id", thread.ID)
	}
	if err := s.graphs.RequireLocal(thread.GraphID()); fault.Is(err, fault.Unavailable) {
		return nil, err // Another replica has the graph.
	} else if err != nil {
		return nil, fault.New(fault.Unsuitable, "metadata.graph_id of thread %s: %w", thread.ID, err)
	}

	if last, err := lastConfig(ctx, s.db, thread); err != nil {
		return nil, err
	} else if last != nil {
		return withOwnUserID(last, auth.ActorOf(ctx)), nil
	}
	assistant, err := s.assistants.Get(ctx, auth.System.With(auth.AssistantsRead, auth.ActorOf(ctx).Assistants()), thread.Metadata.Text("assistant_id"))
	if err != nil || assistant.GraphID != thread.GraphID() {
		assistant = Assistant{ID: DefaultAssistantID(thread.GraphID()), GraphID: thread.GraphID()}
	}
	config := engines.WithConfigurable(assistant.GraphConfig(), jsonx.Object{"thread_id": jsonx.Encode(thread.ID)})
	return withOwnUserID(config, auth.ActorOf(ctx)), nil
}

// LastGraph returns a thread's graph as it is built for the user of its last run.
func (s *States) LastGraph(ctx context.Context, thread execution.Thread) (engines.Graph, error) {
	last, err := lastKwargs(ctx, s.db, thread)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return engines.Graph{}, err
	}
	config, err := s.GraphConfig(auth.WithActor(ctx, last.Actor), thread)
	return execution.GraphFor(last.Actor, config), err
}

// withOwnUserID replaces a user_id that the actor may not use. A stored config can be a former owner's, or have come with an archive.
func withOwnUserID(config jsonx.Object, actor auth.Actor) jsonx.Object {
	if actor.CheckUserID(config, nil) == nil {
		return config
	}
	return engines.WithConfigurable(config, jsonx.Object{"user_id": jsonx.Encode(actor.Owner)})
}
