package migrations_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"net/url"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/migrations"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// firstLater numbers the first migration of an imagined next version.
const firstLater = 9000

// withLater returns the migrations of a next version: this one's, and then one for each text.
func withLater(t *testing.T, later ...string) fstest.MapFS {
	t.Helper()
	names, err := fs.Glob(migrations.Files, "*.sql")
	must(t, err)
	sources := fstest.MapFS{}
	for _, name := range names {
		data, err := migrations.Files.ReadFile(name)
		must(t, err)
		sources[name] = &fstest.MapFile{Data: data}
	}
	for i, text := range later {
		sources[fmt.Sprintf("%05d_later.sql", firstLater+i)] = &fstest.MapFile{Data: []byte(migrations.UpAnnotation + text + "\n")}
	}
	return sources
}

func concurrently(kind, name, on string) string {
	return fmt.Sprintf("%sDROP INDEX CONCURRENTLY IF EXISTS cairn.%s;\nCREATE %s CONCURRENTLY %[2]s ON cairn.%[4]s;", migrations.NoTransactionAnnotation, name, kind, on)
}

func declare(version int) string {
	return fmt.Sprintf("\nUPDATE cairn.deployment SET min_schema_version = %d;", version)
}

// allowedChanges has every kind of change that the rules allow without a declaration, and new columns for each table.
func allowedChanges(schema catalog) []string {
	changes := []string{
		`CREATE SEQUENCE cairn.note_ids;
		CREATE TABLE cairn.notes (note_id bigint PRIMARY KEY DEFAULT nextval('cairn.note_ids'), thread_id uuid NOT NULL REFERENCES cairn.threads ON DELETE CASCADE);
		CREATE INDEX notes_of_thread ON cairn.notes (thread_id);
		CREATE VIEW cairn.note_count AS SELECT count(*) FROM cairn.notes;`,
		`ALTER TABLE cairn.runs ADD urgency integer NOT NULL DEFAULT 0, ADD CONSTRAINT urgency_known CHECK (urgency >= 0) NOT VALID;`,
		`ALTER TABLE cairn.runs VALIDATE CONSTRAINT urgency_known;`,
		concurrently("INDEX", "runs_urgent", "runs (urgency, due_at)"),
		`ALTER TABLE cairn.deletions ALTER due_at SET DEFAULT clock_timestamp();`,
		`ALTER TABLE cairn.threads SET (fillfactor = 90);`,
		"-- +goose StatementBegin\n" + `CREATE FUNCTION cairn.add_note() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN INSERT INTO cairn.notes (thread_id) VALUES (NEW.thread_id); RETURN NULL; END $$;` + "\n-- +goose StatementEnd\n" +
			`CREATE TRIGGER noted AFTER INSERT ON cairn.threads FOR EACH ROW EXECUTE FUNCTION cairn.add_note();`,
	}
	for _, table := range schema.tables() {
		if table != "migrations" {
			changes = append(changes, fmt.Sprintf(`ALTER TABLE cairn.%s ADD %[1]s_note text, ADD %[1]s_flag boolean NOT NULL DEFAULT true;`, table))
		}
	}
	return changes
}

// ownDatabase returns the URI of a new database. In the shared one, a concurrent index would wait for other tests' transactions.
func ownDatabase(t *testing.T) string {
	t.Helper()
	shared, name := testdb.Empty(t), "test_"+strings.ToLower(rand.Text())
	_, err := shared.Exec(t.Context(), "CREATE DATABASE "+name)
	must(t, err)
	t.Cleanup(func() {
		_, err := shared.Exec(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)")
		must(t, err)
	})
	uri, err := url.Parse(testdb.URI(t))
	must(t, err)
	uri.Path = name
	return uri.String()
}

// connect opens a pool as a program that starts does. Its schema may not exist yet.
func connect(t *testing.T, uri string) *db.DB {
	t.Helper()
	database, err := db.Open(t.Context(), db.Options{URI: uri, MaxConns: 6})
	must(t, err)
	t.Cleanup(database.Close)
	return database
}

// start is connect with this version's migrations applied.
func start(t *testing.T, uri string) *db.DB {
	t.Helper()
	database := connect(t, uri)
	_, err := migrations.Apply(t.Context(), database)
	must(t, err)
	return database
}
