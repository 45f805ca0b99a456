package mongo

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.uber.org/goleak"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/conformance"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// newBackend opens a database of the test's own.
func newBackend(tb testing.TB) *Backend {
	tb.Helper()
	if testing.Short() {
		tb.Skip("needs MongoDB: `make test-all` runs it")
	}
	uri, err := url.Parse(os.Getenv("CAIRN_TEST_MONGODB_URI"))
	if err != nil || uri.Host == "" {
		if os.Getenv("CI") == "true" {
			tb.Fatal("CI must run the MongoDB tests: set CAIRN_TEST_MONGODB_URI")
		}
		tb.Skip("CAIRN_TEST_MONGODB_URI is not set")
	}
	uri.Path = "/test_" + rand.Text()
	b, err := Open(tb.Context(), uri.String())
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		defer b.Close()
		if err := b.database.Drop(context.Background()); err != nil {
			tb.Errorf("drop database: %v", err)
		}
	})
	return b
}

func open(tb testing.TB) conformance.Fixture {
	b := newBackend(tb)
	return conformance.Fixture{
		Backend: b,
		Claim: func(thread, epoch int64) error {
			return b.Fence(tb.Context(), checkpoints.Claim{Thread: thread, Epoch: epoch})
		},
		// Documents and indexes. The files' size would depend on when the server last wrote them out.
		DiskBytes: func() (int64, error) {
			var stats struct{ DataSize, IndexSize float64 }
			err := b.database.RunCommand(tb.Context(), bson.M{"dbStats": 1}).Decode(&stats)
			return int64(stats.DataSize + stats.IndexSize), err
		},
	}
}

func TestConformance(t *testing.T) { conformance.Run(t, open) }

func BenchmarkChat(b *testing.B) { conformance.Benchmark(b, open(b)) }
