-- +goose Up

-- The keys that stored data may be encrypted with, by id. A replica that lacks
-- one does not start. Only `cairn reencrypt` removes a row.
CREATE TABLE cairn.encryption_keys (
    key_id       text PRIMARY KEY,
    -- Renewed by every process that encrypts with the key.
    in_use_until timestamptz NOT NULL
);
