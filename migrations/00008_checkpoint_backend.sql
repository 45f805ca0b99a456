-- +goose Up

ALTER TABLE cairn.deployment
    -- Where the checkpoints are: postgres, mongo or custom. Any will do until a thread is used.
    ADD checkpoint_backend        text NOT NULL DEFAULT 'postgres',
    -- Set while `cairn migrate-checkpoints` is unfinished. No checkpoint changes meanwhile.
    ADD checkpoints_moving_to     text NOT NULL DEFAULT '',
    -- The storage key up to which threads are copied and compared.
    ADD checkpoints_moved_through bigint NOT NULL DEFAULT 0;

-- What graph code has put into other threads than its own, by the run that the checkpoint's metadata names.
CREATE TABLE cairn.foreign_checkpoints (
    thread_id uuid NOT NULL REFERENCES cairn.threads ON DELETE CASCADE,
    -- The id that marks the records.
    work_id   uuid NOT NULL,
    run_id    uuid NOT NULL,
    PRIMARY KEY (thread_id, work_id)
);
CREATE INDEX foreign_checkpoints_by_run ON cairn.foreign_checkpoints (run_id);
