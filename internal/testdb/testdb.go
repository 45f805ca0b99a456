// Package testdb gives each test a schema of its own in a real PostgreSQL.
package testdb

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/migrations"
)

// URI names the tests' PostgreSQL.
func URI(t testing.TB) string {
	t.Helper()
	uri := os.Getenv("CAIRN_TEST_DATABASE_URI")
	if uri == "" {
		t.Fatal("CAIRN_TEST_DATABASE_URI is not set: run the tests with `make test`, which starts a PostgreSQL")
	}
	return uri
}

// Empty opens a schema that does not exist yet, and drops it when the test ends.
func Empty(t testing.TB) *db.DB {
	t.Helper()
	return emptyAt(t, URI(t))
}

func emptyAt(t testing.TB, uri string) *db.DB {
	t.Helper()
	schema := "test_" + strings.ToLower(rand.Text())
	database, err := db.Open(t.Context(), db.Options{URI: uri, Schema: schema, MaxConns: 10})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		defer database.Close()
		if _, err := database.Exec(context.Background(), "DROP SCHEMA IF EXISTS "+schema+" CASCADE"); err != nil {
			t.Errorf("drop schema: %v", err)
		}
	})
	return database
}

// New is Empty with the migrations applied.
func New(t testing.TB) *db.DB {
	t.Helper()
	return NewAt(t, URI(t))
}

// NewAt is New on another database than the tests' usual one.
func NewAt(t testing.TB, uri string) *db.DB {
	t.Helper()
	database := emptyAt(t, uri)
	if _, err := migrations.Apply(t.Context(), database); err != nil {
		t.Fatal(err)
	}
	return database
}
