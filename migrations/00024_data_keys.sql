-- +goose Up

-- The keys that state and input are encrypted with in a project that has encryption handlers.
-- Without its row, the data under a key is lost.
CREATE TABLE cairn.data_keys (
    key_id     text PRIMARY KEY,
    -- The encryption context: a JSON object, or '' for none.
    context    text NOT NULL,
    -- The handler that unwraps the key: decrypt.blob or decrypt.json.
    handler    text NOT NULL,
    wrapped    bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX data_keys_context ON cairn.data_keys USING hash (context);

-- The context of the last write that had one. It serves for the writes that have none.
ALTER TABLE cairn.threads ADD COLUMN encryption_context text NOT NULL DEFAULT '';
ALTER TABLE cairn.assistants ADD COLUMN encryption_context text NOT NULL DEFAULT '';
