-- +goose Up

-- The threads that came from another deployment, so that an import can be run again.
CREATE TABLE cairn.imported_threads (
    thread_id  uuid PRIMARY KEY REFERENCES cairn.threads ON DELETE CASCADE,
    -- A hash that changes when the thread changes at its source.
    mark       bytea NOT NULL,
    -- The thread's updated_at as it arrived.
    updated_at timestamptz NOT NULL
);
