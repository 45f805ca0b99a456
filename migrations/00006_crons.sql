-- +goose Up

CREATE TABLE cairn.crons (
    cron_id             uuid PRIMARY KEY,
    assistant_id        uuid NOT NULL,
    -- assistant_id again, unless that is a default assistant. Those come and go
    -- with the graphs of langgraph.json, which must not cost anybody their crons.
    custom_assistant_id uuid REFERENCES cairn.assistants ON DELETE CASCADE,
    thread_id           uuid REFERENCES cairn.threads ON DELETE CASCADE,
    user_id             text,
    schedule            text NOT NULL,
    timezone            text,
    end_time            timestamptz,
    enabled             boolean NOT NULL,
    on_run_completed    text CHECK (on_run_completed IN ('delete', 'keep')),
    -- The run options, as they were sent.
    payload             json NOT NULL,
    metadata            json NOT NULL,
    metadata_index      jsonb NOT NULL,
    -- Null while the cron is disabled, and when no tick is left before end_time.
    next_run_date       timestamptz,
    -- The latest tick that made a run, and the latest that could not.
    last_run_date       timestamptz,
    last_skip_date      timestamptz,
    last_skip_reason    text,
    created_at          timestamptz NOT NULL DEFAULT now(),
    updated_at          timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX crons_due ON cairn.crons (next_run_date) WHERE next_run_date IS NOT NULL;
CREATE INDEX crons_created ON cairn.crons (created_at);
CREATE INDEX crons_of_assistant ON cairn.crons (assistant_id);
CREATE INDEX crons_of_custom_assistant ON cairn.crons (custom_assistant_id) WHERE custom_assistant_id IS NOT NULL;
CREATE INDEX crons_of_thread ON cairn.crons (thread_id) WHERE thread_id IS NOT NULL;
CREATE INDEX crons_metadata ON cairn.crons USING gin (metadata_index jsonb_path_ops);
