-- +goose Up

-- Each version of the project's code that a replica has announced. One that was seen first is older.
CREATE TABLE cairn.releases (
    name          text PRIMARY KEY,
    first_seen_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    last_seen_at  timestamptz NOT NULL DEFAULT now()
);

-- A replica that takes no runs, or has begun to stop, now has a row too, without graphs.
ALTER TABLE cairn.replicas
    ADD COLUMN release text,
    -- Of the code that renders its graphs' states.
    ADD COLUMN fingerprints text[] NOT NULL DEFAULT '{}';

-- The release that last worked on the thread. Null if that is not known.
ALTER TABLE cairn.threads ADD COLUMN release text;

ALTER TABLE cairn.runs
    -- Of the latest attempt.
    ADD COLUMN release text,
    -- 'own' or 'current' for a run that does not simply bring new input.
    ADD COLUMN routing text;

-- What admins have chosen, and what was taken back. The last row is in force.
CREATE TABLE cairn.release_choices (
    choice_id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    action           text NOT NULL,
    -- Gets the new work that a ramp does not. Null if nothing is chosen.
    release          text,
    ramp_release     text,
    percent          integer NOT NULL DEFAULT 0,
    max_failure_rate float8,
    min_runs         integer NOT NULL DEFAULT 0,
    -- Of the ramped release, while this row was in force.
    runs             bigint NOT NULL DEFAULT 0,
    failures         bigint NOT NULL DEFAULT 0,
    made_by          text,
    reason           text,
    created_at       timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- How runs ended. They are counted apart from cairn.runs, which has no row for a stateless or a deleted one.
CREATE TABLE cairn.release_outcomes (
    release  text NOT NULL,
    minute   timestamptz NOT NULL,
    runs     bigint NOT NULL,
    failures bigint NOT NULL,
    PRIMARY KEY (release, minute)
);

-- Requests that one replica leaves for another release. A row lives only while a client waits.
CREATE UNLOGGED TABLE cairn.relayed_calls (
    call_id    uuid PRIMARY KEY,
    release    text NOT NULL,
    graph_id   text NOT NULL,
    request    bytea NOT NULL,
    taken_by   uuid,
    reply      bytea,
    expires_at timestamptz NOT NULL
);
