-- +goose Up

-- What an auth handler recorded about an item, such as its owner, for its filters to match.
ALTER TABLE cairn.store_items ADD COLUMN metadata jsonb;
