-- +goose Up

-- Checkpoints, task writes and values, as docs/storage.md specifies. There is no
-- foreign key: a thread's records are deleted after it, and copied before it.
CREATE TABLE cairn.checkpoint_records (
    storage_key bigint NOT NULL,
    -- The claim's epoch << 32 | a counter.
    seq         bigint NOT NULL,
    -- Of a value: the value that it is a delta of, if any, and its whole length.
    base        bigint,
    size        integer,
    -- 1 checkpoint, 2 task writes, 3 value.
    kind        smallint NOT NULL,
    -- Of the other kinds. Namespaces and ids may be any text, so these are keys made from them.
    run_id      uuid,
    namespace   uuid,
    checkpoint  uuid,
    -- When it was deleted, if a DeltaChannel of a surviving checkpoint still needs it.
    retired     bigint,
    data        bytea NOT NULL,
    PRIMARY KEY (storage_key, seq)
) WITH (toast_tuple_target = 4080);

-- The data is compressed already.
ALTER TABLE cairn.checkpoint_records ALTER data SET STORAGE EXTERNAL;

CREATE INDEX checkpoint_records_by_id ON cairn.checkpoint_records (storage_key, checkpoint) WHERE checkpoint IS NOT NULL;
CREATE INDEX checkpoint_records_by_namespace ON cairn.checkpoint_records (storage_key, namespace, seq) WHERE kind = 1;
