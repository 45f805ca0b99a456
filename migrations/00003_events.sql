-- +goose Up

-- One row per run attempt whose events are written out. There is no foreign key
-- to threads, because a stateless run's last events outlive its thread. Every
-- append updates the row, so expires_at has no index and pages keep room.
CREATE TABLE cairn.event_attempts (
    storage_key   bigint NOT NULL,
    epoch         bigint NOT NULL,
    run_id        uuid NOT NULL,
    resumable     boolean NOT NULL,
    last_id       bigint NOT NULL,
    -- In bytes before compression, so that a reader can bound what it fetches.
    largest_batch bigint NOT NULL,
    expires_at    timestamptz NOT NULL,
    PRIMARY KEY (storage_key, epoch)
) WITH (fillfactor = 50);

CREATE TABLE cairn.event_batches (
    storage_key bigint NOT NULL,
    epoch       bigint NOT NULL,
    last_id     bigint NOT NULL,
    -- A format version, then the events under zstd.
    events      bytea NOT NULL,
    PRIMARY KEY (storage_key, epoch, last_id)
);
ALTER TABLE cairn.event_batches ALTER events SET STORAGE EXTERNAL;
