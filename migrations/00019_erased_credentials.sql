-- +goose Up

-- Set once the forwarded headers and the user's extra fields are out of an ended run's kwargs.
ALTER TABLE cairn.runs ADD COLUMN credentials_erased boolean NOT NULL DEFAULT false;
CREATE INDEX runs_with_credentials ON cairn.runs (run_id) WHERE NOT credentials_erased AND status NOT IN ('pending', 'running');
