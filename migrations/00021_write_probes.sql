-- +goose Up

-- The readiness check adds a row here to learn whether writes succeed. The rows mean nothing.
-- With this fill factor each takes a new page, so a full disk refuses it. The check empties the table.
CREATE TABLE cairn.write_probes (padding text NOT NULL) WITH (fillfactor = 10, autovacuum_enabled = false);
