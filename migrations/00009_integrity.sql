-- +goose Up

-- Kind 5 is a ledger: it lists the checkpoints and task writes before it.
CREATE INDEX checkpoint_records_ledgers ON cairn.checkpoint_records (storage_key, seq) WHERE kind = 5;

-- One row: how far the background scrub has come. Replicas take turns at it.
CREATE TABLE cairn.scrub (
    -- The last thread handed out in the pass under way, or NULL between passes.
    after    uuid,
    began_at timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO cairn.scrub DEFAULT VALUES;
