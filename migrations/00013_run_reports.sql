-- +goose Up

ALTER TABLE cairn.runs
    -- Of the exception that ended the run, as a JSON string, which may hold NUL.
    ADD COLUMN traceback json,
    -- {attempt, ended_at, error} for each attempt after which the run returned to the queue.
    ADD COLUMN setbacks json[] NOT NULL DEFAULT '{}';

CREATE INDEX runs_created ON cairn.runs (created_at);
