-- +goose Up

-- A counter alone would repeat its keys after a restore or a failover to a lagging standby,
-- and give a new thread what MongoDB, Valkey or a cache still holds of another.
CREATE FUNCTION cairn.new_storage_key() RETURNS bigint LANGUAGE sql AS $$
    SELECT (extract(epoch FROM clock_timestamp())::bigint << 22) + nextval('cairn.storage_keys') % (1 << 22)
$$;

ALTER TABLE cairn.threads ALTER storage_key SET DEFAULT cairn.new_storage_key();
