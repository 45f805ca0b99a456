-- +goose Up

ALTER TABLE cairn.deployment
    -- Where the checkpoints are: postgres, mongo or custom. Any will do until a thread is used.
    ADD checkpoint_backend        text NOT NULL DEFAULT 'postgres',
    -- Set while `cairn migrate-checkpoints` is unfinished. No checkpoint changes meanwhile.
    ADD checkpoints_moving_to     text NOT NULL DEFAULT '',
    -- The storage key up to which threads are copied and compared.
    ADD checkpoints_moved_through bigint NOT NULL DEFAULT 0;
