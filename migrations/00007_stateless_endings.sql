-- +goose Up

-- A resumable stateless run that has ended, for as long as its events are kept.
-- Its thread is gone, and a client that reconnects finds them through this row.
CREATE TABLE cairn.stateless_endings (
    run_id         uuid PRIMARY KEY,
    -- As they were on the thread.
    storage_key    bigint NOT NULL,
    epoch          bigint NOT NULL,
    metadata_index jsonb NOT NULL,
    run            json NOT NULL,
    result         json NOT NULL,
    ended_at       timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX stateless_endings_ended ON cairn.stateless_endings (ended_at);
