package db_test

import (
	"context"
	"io"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

// pastIdleTimeout is longer than a transaction may be idle.
const pastIdleTimeout = 6 * time.Second

// commit runs work in a transaction that also stores a row. It returns how many tries that took.
func commit(t *testing.T, database *db.DB, work func(db.Querier) error) (tries int) {
	t.Helper()
	err := database.Tx(t.Context(), func(tx db.Querier) error {
		tries++
		if _, err := tx.Exec(t.Context(), `INSERT INTO cairn.write_probes VALUES ('')`); err != nil {
			return err
		}
		return work(tx)
	})
	if err != nil {
		t.Fatal(err)
	}
	if stored, err := db.One(t.Context(), database, pgx.RowTo[int], `SELECT count(*) FROM cairn.write_probes`); stored != 1 {
		t.Errorf("%d rows were stored, want 1; error = %v", stored, err)
	}
	return tries
}

func TestATransactionOutlastsSlowWorkBetweenItsStatements(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the idle timeout: `make test-all` runs it")
	}
	t.Parallel()
	tries := commit(t, testdb.New(t), func(db.Querier) error {
		time.Sleep(pastIdleTimeout)
		return nil
	})
	if tries != 1 {
		t.Errorf("it took %d tries, want 1", tries)
	}
}

func TestATransactionThatDecodesARowSlowlyStillCommits(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the idle timeout: `make test-all` runs it")
	}
	t.Parallel()
	commit(t, testdb.New(t), func(tx db.Querier) error {
		_, err := db.One(t.Context(), tx, func(pgx.CollectableRow) (bool, error) {
			time.Sleep(pastIdleTimeout)
			return true, nil
		}, `SELECT true`)
		return err
	})
}

func TestATransactionOutlastsTheSendingOfLargeArguments(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the idle timeout: `make test-all` runs it")
	}
	t.Parallel()
	const size = 30 << 20
	database := testdb.NewAt(t, pausingProxy(t, size/2))
	tries := commit(t, database, func(tx db.Querier) error {
		// The first statement prepares the second, which then begins with its arguments.
		const query = `SELECT length($1::text)`
		_, err := tx.Exec(t.Context(), query, "")
		if err == nil {
			_, err = tx.Exec(t.Context(), query, strings.Repeat("x", size))
		}
		return err
	})
	if tries != 1 {
		t.Errorf("it took %d tries, want 1", tries)
	}
}

func TestAReplicaThatGoesSilentLosesItsLocks(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the idle timeout: `make test-all` runs it")
	}
	t.Parallel()
	silent := make(chan struct{})
	database := testdb.NewAt(t, proxy(t, func(server io.Writer, client io.Reader) {
		for buffer := make([]byte, 1<<16); ; {
			n, err := client.Read(buffer)
			if err != nil {
				return
			}
			_, _ = server.Write(buffer[:n])
			if strings.Contains(string(buffer[:n]), "-- last words") {
				<-silent
				return
			}
		}
	}))
	const lock = `LOCK cairn.write_probes`
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_ = database.Tx(ctx, func(tx db.Querier) error {
		defer close(silent)
		if _, err := tx.Exec(ctx, lock+" -- last words"); err != nil {
			t.Error(err)
		}
		if _, err := database.Exec(ctx, `SELECT FROM cairn.write_probes`); err != nil {
			t.Errorf("the lock was not freed: %v", err)
		}
		return context.Canceled
	})
}

// pausingProxy stops for pastIdleTimeout once a connection has sent some bytes.
func pausingProxy(t *testing.T, after int64) string {
	t.Helper()
	return proxy(t, func(server io.Writer, client io.Reader) {
		if _, err := io.CopyN(server, client, after); err == nil {
			time.Sleep(pastIdleTimeout)
			_, _ = io.Copy(server, client)
		}
	})
}

// proxy gives a URI of the tests' database, on which forward carries what a client sends.
func proxy(t *testing.T, forward func(server io.Writer, client io.Reader)) string {
	t.Helper()
	uri, err := url.Parse(testdb.URI(t))
	if err != nil {
		t.Fatal(err)
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	target := uri.Host
	relay := func(client net.Conn) {
		defer func() { _ = client.Close() }()
		server, err := new(net.Dialer).DialContext(context.Background(), "tcp", target)
		if err != nil {
			return
		}
		go func() {
			defer func() { _ = server.Close() }()
			forward(server, client)
		}()
		_, _ = io.Copy(client, server)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	uri.Host, uri.RawQuery = listener.Addr().String(), "sslmode=disable"
	return uri.String()
}
