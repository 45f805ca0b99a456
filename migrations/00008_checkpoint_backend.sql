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

-- The threads that have been written to the project's own checkpointer.
CREATE TABLE cairn.saver_threads (
    storage_key  bigint PRIMARY KEY,
    -- Set while the thread is rewritten: the id under which what is to survive is put aside.
    spare_id     uuid,
    -- Says that the spare is whole, and counts in place of the thread.
    spare_counts boolean NOT NULL DEFAULT false,
    -- Raised whenever a read may have been torn.
    turn         bigint NOT NULL DEFAULT 0
);

-- The task writes that an earlier checkpoint had before the thread's latest writer added to them.
-- Such a checkpointer does not record who wrote what, which recovery and rollback need to know.
CREATE TABLE cairn.saver_notes (
    storage_key bigint NOT NULL REFERENCES cairn.saver_threads ON DELETE CASCADE,
    run_id      uuid NOT NULL,
    note        bytea NOT NULL
);
CREATE INDEX saver_notes_by_thread ON cairn.saver_notes (storage_key);
