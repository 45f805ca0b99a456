package mongo

import (
	"context"
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/cairn-server/cairn/checkpoints"
)

// withFailPoints starts a server of the test's own, and returns a URI for it.
func withFailPoints(t *testing.T, flags ...string) string {
	if testing.Short() {
		t.Skip("needs MongoDB: `make test-all` runs it")
	}
	if _, err := exec.LookPath("mongod"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("mongod is not on PATH")
	}
	probe, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(probe.Addr().String())
	_ = probe.Close()
	server := exec.CommandContext(t.Context(), "mongod", append(flags, "--dbpath", t.TempDir(), "--bind_ip", "127.0.0.1", "--port", port,
		"--nounixsocket", "--wiredTigerCacheSizeGB", "0.25", "--setParameter", "enableTestCommands=1")...)
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	return "mongodb://127.0.0.1:" + port + "/test?serverSelectionTimeoutMS=60000"
}

func TestAStandaloneServersWritesWaitForTheJournal(t *testing.T) {
	t.Parallel()
	requireJournaled(t, withFailPoints(t))
}

func TestAReplicaSetsWritesWaitForTheJournal(t *testing.T) {
	t.Parallel()
	uri := withFailPoints(t, "--replSet", "set")
	member, err := mongo.Connect(options.Client().ApplyURI(uri).SetDirect(true))
	if err != nil {
		t.Fatal(err)
	}
	defer disconnect(member)
	if err := member.Database("admin").RunCommand(t.Context(), bson.M{"replSetInitiate": bson.M{}}).Err(); err != nil {
		t.Fatal(err)
	}
	requireJournaled(t, uri)
}

// requireJournaled stops the server from flushing its journal. No write may end meanwhile, since a crash would undo it.
func requireJournaled(t *testing.T, uri string) {
	b, err := Open(t.Context(), uri)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	r := rig{t, b}
	pauseJournal := func(mode string) {
		command := bson.D{{Key: "configureFailPoint", Value: "pauseJournalFlusherBeforeFlush"}, {Key: "mode", Value: mode}}
		r.ok(b.database.Client().Database("admin").RunCommand(t.Context(), command).Err())
	}
	fence := func(ctx context.Context) error { return r.Fence(ctx, checkpoints.Claim{Thread: 2, Epoch: 1}) }
	writes := map[string]func(context.Context) error{
		"a commit": func(ctx context.Context) error {
			return r.apply(ctx, change{claim: claim(1), records: values("kept", 1)})
		},
		"a claim": fence,
		// Whichever of the two comes second changes nothing.
		"the same claim": fence,
		"a deletion":     func(ctx context.Context) error { return r.Delete(ctx, []int64{3}) },
		"an adoption": func(ctx context.Context) error {
			_, err := r.Adopt(ctx, uuid.New())
			return err
		},
	}
	r.ok(r.Fence(t.Context(), claim(1)))

	pauseJournal("alwaysOn")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	var all sync.WaitGroup
	for name, write := range writes {
		all.Go(func() {
			// Either the server or the driver may be the first to see the deadline.
			if err := write(ctx); !mongo.IsTimeout(err) && !r.Transient(err) {
				t.Errorf("%s ended while the journal stood still: error = %v", name, err)
			}
		})
	}
	all.Wait()
	pauseJournal("off")
	r.commit(1, "kept", 1)
}
