-- +goose NO TRANSACTION
-- +goose Up

-- For finding the runs to retry, in the order in which they failed.
DROP INDEX CONCURRENTLY IF EXISTS cairn.runs_failed;
CREATE INDEX CONCURRENTLY runs_failed ON cairn.runs (updated_at, run_id) WHERE status IN ('error', 'timeout');
