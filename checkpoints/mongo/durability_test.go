package mongo

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// standaloneWithFailPoints starts a server of the test's own, and returns a URI for it.
func standaloneWithFailPoints(t *testing.T) string {
	if _, err := exec.LookPath("mongod"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("mongod is not on PATH")
	}
	probe, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(probe.Addr().String())
	_ = probe.Close()
	//nolint:gosec // The arguments are the test's own.
	server := exec.CommandContext(t.Context(), "mongod", "--dbpath", t.TempDir(), "--bind_ip", "127.0.0.1", "--port", port,
		"--nounixsocket", "--wiredTigerCacheSizeGB", "0.25", "--setParameter", "enableTestCommands=1")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	return "mongodb://127.0.0.1:" + port + "/test?serverSelectionTimeoutMS=60000"
}

func TestAStandaloneServersCommitWaitsForTheJournal(t *testing.T) {
	b, err := Open(t.Context(), standaloneWithFailPoints(t))
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	r := rig{t, b}
	pauseJournal := func(mode string) {
		command := bson.D{{Key: "configureFailPoint", Value: "pauseJournalFlusherBeforeFlush"}, {Key: "mode", Value: mode}}
		r.ok(b.database.Client().Database("admin").RunCommand(t.Context(), command).Err())
	}
	r.ok(r.Fence(t.Context(), claim(1)))

	pauseJournal("alwaysOn")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	err = r.apply(ctx, change{claim: claim(1), records: values("kept", 1)})
	if !errors.Is(err, context.DeadlineExceeded) && !r.Transient(err) {
		t.Errorf("a commit ended while the journal stood still: error = %v", err)
	}
	pauseJournal("off")
	r.commit(1, "kept", 1)
}
