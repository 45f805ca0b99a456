package migrations_test

import (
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
