package migrations_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/migrations"
)

func TestReplicasThatStartTogetherMigrateOnce(t *testing.T) {
	t.Parallel()
	database := testdb.Empty(t)
	applied := make([]int, 4)
	var wg sync.WaitGroup
	for i := range applied {
		wg.Go(func() {
			var err error
			if applied[i], err = migrations.Apply(t.Context(), database); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	migrators := 0
	for _, count := range applied {
		if count > 0 {
			migrators++
		}
	}
	if migrators != 1 {
		t.Errorf("migrations applied per replica = %v, want all by one", applied)
	}
}

func TestNewerSchemaIsRefused(t *testing.T) {
	t.Parallel()
	database := testdb.New(t)
	if _, err := database.Exec(t.Context(), `INSERT INTO cairn.migrations (version_id, is_applied) VALUES (9999, true)`); err != nil {
		t.Fatal(err)
	}
	if _, err := migrations.Apply(t.Context(), database); err == nil || !strings.Contains(err.Error(), "upgrade Cairn") {
		t.Errorf("error = %v, want advice to upgrade", err)
	}
}
