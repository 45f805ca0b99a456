-- +goose Up

-- A program that does not know this migration may not use the database. A migration raises it
-- only if it breaks older programs: see docs/migrations.md.
ALTER TABLE cairn.deployment ADD COLUMN min_schema_version bigint NOT NULL DEFAULT 0;
