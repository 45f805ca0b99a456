-- +goose Up

-- A copy has no runs, so it keeps the config that its original's graph was last made with.
ALTER TABLE cairn.threads ADD COLUMN copied_config json;
