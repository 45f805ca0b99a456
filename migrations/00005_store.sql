-- +goose Up

-- The "C" collation orders namespaces as LangGraph does, by code point, and
-- makes everything under a prefix one range of the primary key.
CREATE TABLE cairn.store_items (
    namespace    text[] COLLATE "C" NOT NULL,
    key          text COLLATE "C" NOT NULL,
    etag         uuid NOT NULL,
    created_at   timestamptz NOT NULL,
    updated_at   timestamptz NOT NULL,
    ttl          interval,
    expires_at   timestamptz,
    -- When the sweep next looks, never after expires_at. Indexing this instead
    -- lets a read move expires_at without writing to any index.
    sweep_at     timestamptz,
    -- The store_index generation that embedded the item, if any did.
    generation   integer,
    -- The item's own paths to embed. NULL means the configured ones.
    index_fields text[],
    value        json NOT NULL,
    value_index  jsonb NOT NULL,
    PRIMARY KEY (namespace, key)
) WITH (fillfactor = 90);

-- One index per prefix length finds the newest items however many the prefix
-- holds and however old they are. Each is partial, so short namespaces skip it.
CREATE INDEX store_items_newest ON cairn.store_items (updated_at);
CREATE INDEX store_items_newest_1 ON cairn.store_items ((namespace[1:1]), updated_at) WHERE cardinality(namespace) >= 1;
CREATE INDEX store_items_newest_2 ON cairn.store_items ((namespace[1:2]), updated_at) WHERE cardinality(namespace) >= 2;
CREATE INDEX store_items_newest_3 ON cairn.store_items ((namespace[1:3]), updated_at) WHERE cardinality(namespace) >= 3;
CREATE INDEX store_items_sweep ON cairn.store_items (sweep_at) WHERE sweep_at IS NOT NULL;
CREATE INDEX store_items_embedded ON cairn.store_items (etag) WHERE generation IS NOT NULL;

-- What the vectors were made with. Each change raises the generation.
CREATE TABLE cairn.store_index (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    generation  integer NOT NULL,
    model       text NOT NULL,
    dims        integer NOT NULL,
    fields      text[] NOT NULL,
    reindexing  boolean NOT NULL DEFAULT false,
    -- Replicas take turns at starting to build the HNSW index.
    build_after timestamptz NOT NULL DEFAULT '-infinity'
);

-- Embeddings have length 1, or 0, so an inner product is their cosine. They are
-- plain arrays that pgvector indexes through a cast, so it can come and go.
CREATE TABLE cairn.store_vectors (
    etag       uuid NOT NULL,
    generation integer NOT NULL,
    ordinal    integer NOT NULL,
    embedding  real[] NOT NULL,
    PRIMARY KEY (etag, generation, ordinal)
);
ALTER TABLE cairn.store_vectors ALTER embedding SET STORAGE EXTERNAL;

-- A trigger takes a new snapshot. A DELETE inside the put's own statement would
-- miss the vectors of a rival put that it had waited for.
-- +goose StatementBegin
CREATE FUNCTION cairn.store_drop_vectors() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM cairn.store_vectors WHERE etag = OLD.etag AND generation = OLD.generation;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER replaced AFTER UPDATE OF etag, generation ON cairn.store_items FOR EACH ROW
    WHEN (OLD.generation IS NOT NULL AND (OLD.etag <> NEW.etag OR OLD.generation IS DISTINCT FROM NEW.generation))
    EXECUTE FUNCTION cairn.store_drop_vectors();
CREATE TRIGGER deleted AFTER DELETE ON cairn.store_items FOR EACH ROW
    WHEN (OLD.generation IS NOT NULL)
    EXECUTE FUNCTION cairn.store_drop_vectors();
