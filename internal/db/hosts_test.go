package db_test

import (
	"io"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestNewConnectionsDoNotWaitForAHostThatHasStoppedAnswering(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for a connection to time out: `make test-all` runs it")
	}
	t.Parallel()
	var tries atomic.Int64
	silent, err := url.Parse(proxy(t, func(_ io.Writer, client io.Reader) {
		tries.Add(1)
		_, _ = io.Copy(io.Discard, client)
	}))
	if err != nil {
		t.Fatal(err)
	}
	uri, err := url.Parse(testdb.URI(t))
	if err != nil {
		t.Fatal(err)
	}
	uri.Host, uri.RawQuery = silent.Host+","+uri.Host, "sslmode=disable&connect_timeout=2"
	database, err := db.Open(t.Context(), db.Options{URI: uri.String(), RequireWritable: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(database.Close)
	occupy(t, database, 1)
	before := tries.Load()
	occupy(t, database, 3)
	wantRoom(db.OnPool(t.Context(), db.Leases), t, database)
	if more := tries.Load() - before; before == 0 || more > 0 {
		t.Errorf("the silent host was tried %d times at first and %d times later, want some and none", before, more)
	}
}
