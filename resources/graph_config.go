package resources

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// lastConfig returns the config with which a thread's graph last wrote to it, or to the thread that it is a copy of.
// It is nil if there is none.
func lastConfig(ctx context.Context, q db.Querier, thread Thread) (jsonx.Object, error) {
	// A run that never started, one that was refused, or one of another graph, has written none of what this graph reads.
	query := `SELECT ` + runColumns + ` FROM cairn.runs r
		WHERE thread_id = $1 AND started_at IS NOT NULL AND NOT untouched AND ` + runGraph + ` = $2 ORDER BY created_at DESC LIMIT 1`
	last, err := db.One(ctx, q, scanRun, query, thread.ID, jsonx.CleanText(thread.GraphID()))
	if err == nil && last.Kwargs.Configurable().Text("graph_id") == thread.GraphID() {
		return last.Kwargs.FromHead(), nil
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
func configForCopy(ctx context.Context, q db.Querier, source Thread) (db.Secret, error) {
	config, err := lastConfig(ctx, q, source)
	if config == nil {
		return nil, err
	}
	configurable := jsonx.AsObject(config["configurable"])
	delete(configurable, "thread_id")
	config["configurable"] = configurable.JSON()
	return db.Secret(config.JSON()), nil
}
