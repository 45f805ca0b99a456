package migrations_test

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

// object is something in a schema that a program may depend on.
type object struct {
	// Kind is table, column, default, constraint, index, trigger, function, sequence or view.
	Kind string
	// Table is the one that the object belongs to, if any.
	Table, Name string
	// Definition changes whenever the object does. A table's is its file, which a rewrite replaces.
	Definition string
	// Columns are those of a constraint.
	Columns []string
	// References is the table that a foreign key points to.
	References string
}

type objectKey struct{ kind, table, name string }

// catalog is what PostgreSQL knows about a schema.
type catalog struct {
	objects    map[objectKey]object
	minVersion int64
}

func (c catalog) has(kind, table, name string) bool {
	_, found := c.objects[objectKey{kind, table, name}]
	return found
}

func (c catalog) hasTable(name string) bool { return c.has("table", name, name) }

func (c catalog) tables() (names []string) {
	for key := range c.objects {
		if key.kind == "table" {
			names = append(names, key.name)
		}
	}
	slices.Sort(names)
	return names
}

func readCatalog(t *testing.T, database *db.DB) catalog {
	t.Helper()
	const query = `
		WITH relation AS (SELECT oid, relname::text, relkind, relfilenode FROM pg_class WHERE relnamespace = $1::text::regnamespace),
		attribute AS (
			SELECT relname, a.* FROM relation r JOIN pg_attribute a ON attrelid = r.oid WHERE relkind = 'r' AND attnum > 0 AND NOT attisdropped)
		SELECT 'table', relname, relname, relfilenode::text, NULL::text[], '' FROM relation WHERE relkind = 'r'
		UNION ALL SELECT 'sequence', '', relname, '', NULL, '' FROM relation WHERE relkind = 'S'
		UNION ALL SELECT 'view', '', relname, pg_get_viewdef(oid), NULL, '' FROM relation WHERE relkind = 'v'
		UNION ALL SELECT 'column', relname, attname::text,
			concat(format_type(atttypid, atttypmod), ' ', attcollation, attidentity, attgenerated, CASE WHEN attnotnull THEN ' NOT NULL' END), NULL, ''
			FROM attribute
		UNION ALL SELECT 'default', relname, attname::text, '', NULL, '' FROM attribute WHERE atthasdef
		UNION ALL SELECT 'constraint', r.relname, conname::text, pg_get_constraintdef(c.oid),
			ARRAY(SELECT attname::text FROM attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)), coalesce(target.relname, '')
			FROM relation r JOIN pg_constraint c ON conrelid = r.oid LEFT JOIN relation target ON target.oid = confrelid WHERE contype <> 'n'
		UNION ALL SELECT 'index', r.relname, i.relname, pg_get_indexdef(indexrelid), NULL, ''
			FROM relation r JOIN pg_index ON indrelid = r.oid JOIN relation i ON i.oid = indexrelid
		UNION ALL SELECT 'trigger', relname, tgname::text, pg_get_triggerdef(g.oid), NULL, ''
			FROM relation r JOIN pg_trigger g ON tgrelid = r.oid WHERE NOT tgisinternal
		UNION ALL SELECT 'function', '', proname::text, pg_get_functiondef(oid), NULL, '' FROM pg_proc WHERE pronamespace = $1::text::regnamespace`
	objects, err := db.All(t.Context(), database, pgx.RowToStructByPos[object], query, database.Schema())
	must(t, err)
	found := catalog{objects: map[objectKey]object{}}
	for _, o := range objects {
		found.objects[objectKey{o.Kind, o.Table, o.Name}] = o
	}
	must(t, database.QueryRow(t.Context(), `SELECT min_schema_version FROM cairn.deployment`).Scan(&found.minVersion))
	return found
}
