-- +goose Up

-- The graphs that each replica executes. A replica renews its row, and removes it when it stops.
CREATE TABLE cairn.replicas (
    replica_id uuid PRIMARY KEY,
    graph_ids  text[] NOT NULL,
    expires_at timestamptz NOT NULL
);

ALTER TABLE cairn.runs
    -- A copy for claims, which cannot look into kwargs. Null in rows from before this column, and in imported ones.
    ADD COLUMN graph_id text,
    -- The graph_id and assistant_id that the thread's metadata had before this run put in its own. Null if it changed neither.
    ADD COLUMN replaced_graph json,
    -- The runs whose code made or joined this one, its maker first. While one of them is running, this run needs no ordinary slot.
    ADD COLUMN parent_ids uuid[],
    -- 0 for a run that a client made, and for a child more than its parent's.
    ADD COLUMN depth integer NOT NULL DEFAULT 0;

CREATE INDEX runs_pending_children ON cairn.runs (depth, due_at) WHERE status = 'pending' AND parent_ids IS NOT NULL;
