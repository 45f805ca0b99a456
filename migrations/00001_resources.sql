-- +goose Up

-- Users' JSON is kept as json, which preserves it. A column named *_index holds
-- a jsonb copy for filters, cleaned of what jsonb refuses.

CREATE TABLE cairn.deployment (
    deployment_id uuid PRIMARY KEY DEFAULT gen_random_uuid()
);
INSERT INTO cairn.deployment DEFAULT VALUES;

-- One row: "checkpointer.ttl" as the replica that started last read it.
CREATE TABLE cairn.retention (
    default_ttl    jsonb,
    sweep_interval interval,
    sweep_limit    integer,
    -- When a sweep last made progress. The next begins an interval later.
    swept_at       timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO cairn.retention DEFAULT VALUES;

CREATE TABLE cairn.assistants (
    assistant_id   uuid PRIMARY KEY,
    version        integer NOT NULL,
    graph_id       text NOT NULL,
    name           text NOT NULL,
    description    text,
    config         json NOT NULL,
    context        json NOT NULL,
    metadata       json NOT NULL,
    metadata_index jsonb NOT NULL,
    is_default     boolean NOT NULL DEFAULT false,
    created_at     timestamptz NOT NULL DEFAULT now(),
    updated_at     timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX assistants_created ON cairn.assistants (created_at);
CREATE INDEX assistants_metadata ON cairn.assistants USING gin (metadata_index jsonb_path_ops);

CREATE TABLE cairn.assistant_versions (
    assistant_id   uuid NOT NULL REFERENCES cairn.assistants ON DELETE CASCADE,
    version        integer NOT NULL,
    graph_id       text NOT NULL,
    name           text NOT NULL,
    description    text,
    config         json NOT NULL,
    context        json NOT NULL,
    metadata       json NOT NULL,
    metadata_index jsonb NOT NULL,
    created_at     timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (assistant_id, version)
);

CREATE SEQUENCE cairn.storage_keys;

CREATE TABLE cairn.threads (
    thread_id        uuid PRIMARY KEY,
    -- Names the thread's checkpoints and events. A thread made again under the
    -- same id gets a new key, so it never meets what the old one left.
    storage_key      bigint NOT NULL DEFAULT nextval('cairn.storage_keys'),
    -- Raised by every claim. A write with an older epoch is refused.
    epoch            bigint NOT NULL DEFAULT 0,
    -- The epoch of the latest run attempt, which chains the thread's events.
    run_epoch        bigint NOT NULL DEFAULT 0,
    -- The epoch of the latest claim that finished its work.
    settled_epoch    bigint NOT NULL DEFAULT 0,
    -- Set while the thread is claimed.
    lease_until      timestamptz,
    status           text NOT NULL DEFAULT 'idle' CHECK (status IN ('idle', 'busy', 'interrupted', 'error')),
    -- The status to return to when no run is left.
    resting_status   text NOT NULL DEFAULT 'idle' CHECK (resting_status IN ('idle', 'interrupted', 'error')),
    error            json,
    metadata         json NOT NULL,
    metadata_index   jsonb NOT NULL,
    -- The rendered state, current while state_epoch = epoch and the code is the same.
    state            bytea,
    state_epoch      bigint NOT NULL DEFAULT 0,
    state_code       text NOT NULL DEFAULT '',
    values_index     jsonb,
    large_keys       text[] NOT NULL DEFAULT '{}',
    -- The thread's own TTL, or {} if it is exempt. Without one it follows a keep_latest default.
    ttl              jsonb,
    expires_at       timestamptz,
    created_at       timestamptz NOT NULL DEFAULT now(),
    updated_at       timestamptz NOT NULL DEFAULT now(),
    state_updated_at timestamptz NOT NULL DEFAULT now(),
    -- As a key column, epoch cannot change under a writer's FOR KEY SHARE lock,
    -- while leases and metadata still can.
    UNIQUE (storage_key, epoch)
);
CREATE INDEX threads_created ON cairn.threads (created_at);
CREATE INDEX threads_updated ON cairn.threads (updated_at);
CREATE INDEX threads_leased ON cairn.threads (lease_until) WHERE lease_until IS NOT NULL;
CREATE INDEX threads_expiring ON cairn.threads (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX threads_status ON cairn.threads (status, updated_at) WHERE status <> 'idle';
CREATE INDEX threads_metadata ON cairn.threads USING gin (metadata_index jsonb_path_ops) WITH (fastupdate = off);

CREATE TABLE cairn.runs (
    run_id             uuid PRIMARY KEY,
    thread_id          uuid NOT NULL REFERENCES cairn.threads ON DELETE CASCADE,
    assistant_id       uuid NOT NULL,
    status             text NOT NULL CHECK (status IN ('pending', 'running', 'success', 'error', 'timeout', 'interrupted')),
    metadata           json NOT NULL,
    kwargs             json NOT NULL,
    multitask_strategy text NOT NULL,
    -- A thread's runs start in this order.
    due_at             timestamptz NOT NULL,
    -- Times claimed; attempts that count against the retry limit; worker deaths shared with other runs.
    attempt            integer NOT NULL DEFAULT 0,
    failures           integer NOT NULL DEFAULT 0,
    shared_crashes     integer NOT NULL DEFAULT 0,
    cancel_action      text CHECK (cancel_action IN ('interrupt', 'rollback')),
    cancel_reason      text,
    error              json,
    -- The thread's head when the run ended.
    checkpoint_id      text,
    -- Set when a prune has taken the input and the command out of kwargs.
    input_erased       boolean NOT NULL DEFAULT false,
    -- The replica on which the run's creator waits for it.
    listener           uuid,
    created_at         timestamptz NOT NULL,
    updated_at         timestamptz NOT NULL,
    started_at         timestamptz
);
CREATE INDEX runs_of_thread ON cairn.runs (thread_id, created_at);
CREATE UNIQUE INDEX runs_one_at_a_time ON cairn.runs (thread_id) WHERE status = 'running';
CREATE INDEX runs_due ON cairn.runs (due_at, run_id) WHERE status = 'pending';
CREATE INDEX runs_active ON cairn.runs (thread_id, due_at, run_id) WHERE status IN ('pending', 'running');

-- Replicas with a client that follows a thread, so that its events are written out.
CREATE TABLE cairn.watchers (
    storage_key bigint NOT NULL,
    replica     uuid NOT NULL,
    until       timestamptz NOT NULL,
    PRIMARY KEY (storage_key, replica)
);

-- Checkpoints and events that are still to be deleted, wherever they are kept.
CREATE TABLE cairn.deletions (
    storage_key bigint PRIMARY KEY,
    thread_id   uuid NOT NULL,
    keep_events boolean NOT NULL DEFAULT false,
    due_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX deletions_due ON cairn.deletions (due_at);

CREATE TABLE cairn.idempotency_keys (
    -- A hash of the caller, the route and the key.
    key        bytea PRIMARY KEY,
    -- A hash of the request, to tell a repeat from a reuse.
    request    bytea NOT NULL,
    thread_id  uuid NOT NULL,
    run_id     uuid,
    -- A stateless run's last form and result, which outlive its thread.
    run        json,
    result     json,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX idempotency_keys_created ON cairn.idempotency_keys (created_at);
CREATE INDEX idempotency_keys_thread ON cairn.idempotency_keys (thread_id);
