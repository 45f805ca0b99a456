-- +goose Up

-- Webhooks still to be sent. A row outlives its run, and a stateless run's outlives its thread.
CREATE TABLE cairn.webhook_deliveries (
    delivery_id uuid PRIMARY KEY,
    run_id      uuid NOT NULL,
    thread_id   uuid NOT NULL,
    url         text NOT NULL,
    -- A JSON object, without webhook_sent_at.
    payload     bytea NOT NULL,
    -- Raised by every claim, so a sender that was replaced matches no row.
    attempt     integer NOT NULL DEFAULT 0,
    -- The next try. While one is under way, the end of its lease.
    due_at      timestamptz NOT NULL DEFAULT now(),
    created_at  timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX webhook_deliveries_due ON cairn.webhook_deliveries (due_at);
CREATE INDEX webhook_deliveries_thread ON cairn.webhook_deliveries (thread_id);
