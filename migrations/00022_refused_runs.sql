-- +goose Up

-- Set for a run that ended without touching its thread, so that its config is not the one to read the thread with.
ALTER TABLE cairn.runs ADD COLUMN untouched boolean NOT NULL DEFAULT false;
