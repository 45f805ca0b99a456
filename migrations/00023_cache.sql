-- +goose Up

-- The cache of langgraph_sdk. It is unlogged, because a crash or a failover may empty a cache,
-- and an auth handler may write to it for each request.
CREATE UNLOGGED TABLE cairn.cache_entries (
    -- Keys are often tokens, so only their hashes are stored.
    key_hash   bytea PRIMARY KEY,
    value      json NOT NULL,
    stored_at  timestamptz NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE INDEX cache_entries_by_expiry ON cairn.cache_entries (expires_at);
