-- The columns that an import reads of Aegra 0.11's tables, with rows like those that its API leaves.
CREATE TABLE assistant (
    assistant_id text PRIMARY KEY, name text, description text, graph_id text, config jsonb, context jsonb, user_id text,
    version integer, metadata jsonb, created_at timestamptz DEFAULT now(), updated_at timestamptz DEFAULT now());
CREATE TABLE assistant_versions (
    assistant_id text, version integer, graph_id text, config jsonb, context jsonb, metadata jsonb, name text, description text,
    created_at timestamptz DEFAULT now());
CREATE TABLE thread (
    thread_id text PRIMARY KEY, status text, metadata_json jsonb, user_id text,
    created_at timestamptz DEFAULT now(), updated_at timestamptz DEFAULT now());
CREATE TABLE thread_ttl (thread_id text PRIMARY KEY, strategy text, ttl_minutes double precision);
CREATE TABLE crons (
    cron_id text PRIMARY KEY, assistant_id text, thread_id text, user_id text, schedule text, payload jsonb, metadata jsonb,
    on_run_completed text, enabled boolean, end_time timestamptz, created_at timestamptz DEFAULT now(), updated_at timestamptz DEFAULT now());

INSERT INTO assistant VALUES
    ('43d2564a-5479-5acc-951b-f2ac157987ec', 'desk', 'Default', 'desk', '{}', '{}', 'system', 1, '{"created_by": "system"}'),
    ('helper', 'second', NULL, 'desk', '{}', '{"tone": "warm"}', 'carol', 2, '{}');
INSERT INTO assistant_versions VALUES
    ('helper', 1, 'desk', NULL, NULL, '{}', 'first', NULL),
    ('helper', 2, 'desk', '{}', '{"tone": "warm"}', '{}', 'second', NULL);
INSERT INTO thread VALUES
    ('paused', 'interrupted', '{"graph_id": "desk", "assistant_id": "helper", "owner": "dave"}', 'carol'),
    ('unused', 'idle', '{"graph_id": null, "assistant_id": null}', 'carol'),
    ('before auth', 'idle', '{"graph_id": "desk", "owner": "anonymous"}', 'anonymous');
INSERT INTO thread_ttl VALUES ('unused', 'delete', 90);
INSERT INTO crons VALUES
    ('leap', 'helper', 'paused', 'carol', '0 9 29 2 *', '{"input": {"mode": ""}, "timezone": "Asia/Tokyo"}', '{}', NULL, true, NULL),
    ('broken', 'helper', NULL, 'carol', 'now and then', '{}', '{}', NULL, true, NULL);
