package events

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/valkey-io/valkey-go"
)

func TestRedisPyOptionsTakeEffectOrAreRefused(t *testing.T) {
	t.Parallel()
	got, err := parseRedisURI("redis://cache/2?username=app&password=p%26w&socket_timeout=2.5&socket_connect_timeout=3&health_check_interval=30&decode_responses=True")
	if err != nil || got.Username != "app" || got.Password != "p&w" || got.SelectDB != 2 ||
		got.ConnWriteTimeout != 2500*time.Millisecond || got.Dialer.Timeout != 3*time.Second || got.Dialer.KeepAlive != 30*time.Second {
		t.Errorf("options = %+v, %v", got, err)
	}
	for uri, want := range map[string]string{
		"redis://:hunter2@cache?ssl_cert_reqs=required": "ssl_cert_reqs: needs a URI that begins with rediss://",
		"rediss://cache?ssl_password=hunter2":           "ssl_password: not supported",
		"rediss://cache?ssl=false":                      "ssl: must be true",
		"rediss://cache?ssl_ca_certs=/no/such.pem":      "ssl_ca_certs: open /no/such.pem",
		"redis://cache?socket_timeout=soon":             "socket_timeout: must be a number of seconds",
		"redis://cache?pasword=hunter2":                 "pasword: not supported",
		"redis://user:hunter2/x@cache":                  "percent-encode",
	} {
		if _, err := parseRedisURI(uri); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: error = %v, want %q", uri, err, want)
		}
	}
}

func TestRedisPyOptionsDecideWhichCertificatesPass(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	trusted := "ssl_ca_certs=" + url.QueryEscape(authority)
	for uri, passes := range map[string]bool{
		"rediss://127.0.0.1":                                      false,
		"rediss://127.0.0.1?" + trusted:                           true,
		"redis://127.0.0.1?ssl=True&" + trusted:                   true,
		"rediss://other.test?" + trusted:                          false,
		"rediss://other.test?ssl_check_hostname=False&" + trusted: true,
		"rediss://other.test?ssl_check_hostname=False":            false,
		"rediss://other.test?ssl_cert_reqs=CERT_NONE":             true,
	} {
		options, err := parseRedisURI(uri)
		if err != nil {
			t.Fatal(err)
		}
		conn, err := tls.Dial("tcp", server.Listener.Addr().String(), options.TLSConfig)
		if err == nil {
			_ = conn.Close()
		}
		if (err == nil) != passes {
			t.Errorf("%s: error = %v", uri, err)
		}
	}
}

// clusterNode is a server in cluster mode, with a client that talks to it alone.
type clusterNode struct {
	*redisServer
	client        valkey.Client
	port, busPort string
}

func startClusterNode(t *testing.T) clusterNode {
	var ports []string
	var held []net.Listener
	for range 2 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		ports, held = append(ports, fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)), append(held, listener)
	}
	for _, listener := range held {
		_ = listener.Close()
	}
	server := startRedis(t, "--bind", "127.0.0.1", "--port", ports[0], "--cluster-port", ports[1], "--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0")
	options := valkey.MustParseURL(server.uri())
	options.ForceSingleClient, options.DisableCache = true, true
	client, err := valkey.NewClient(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return clusterNode{server, client, ports[0], ports[1]}
}

// do returns a command's answer, or its error's text.
func (n clusterNode) do(words ...string) string {
	answer, err := n.client.Do(n.t.Context(), n.client.B().Arbitrary(words...).Build()).ToAny()
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(answer)
}

func (n clusterNode) await(want string, words ...string) {
	n.t.Helper()
	eventually(n.t, fmt.Sprint(words, " says ", want), func() bool { return strings.Contains(n.do(words...), want) })
}

func TestTheLogWorksOnARedisClusterAndAfterItsFailover(t *testing.T) {
	t.Parallel()
	first, second, standby := startClusterNode(t), startClusterNode(t), startClusterNode(t)
	first.await("OK", "CLUSTER", "ADDSLOTSRANGE", "0", "8191")
	second.await("OK", "CLUSTER", "ADDSLOTSRANGE", "8192", "16383")
	for _, pair := range [][2]clusterNode{{first, second}, {first, standby}, {second, standby}} {
		pair[0].await("OK", "CLUSTER", "MEET", "127.0.0.1", pair[1].port, pair[1].busPort)
	}
	standby.await("OK", "CLUSTER", "REPLICATE", first.do("CLUSTER", "MYID"))
	standby.await("master_link_status:up", "INFO", "replication")
	for _, node := range []clusterNode{first, second, standby} {
		node.await("cluster_state:ok", "CLUSTER", "INFO")
	}

	open := func() Log {
		log, err := NewRedisLog(t.Context(), "redis://127.0.0.1:"+first.port, "test:")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(log.close)
		return log
	}
	writer, reader := open(), open()
	var woken atomic.Int64
	go reader.listen(t.Context(), woken.Store)

	// use tries every operation, on enough threads to reach both shards.
	use := func(ctx context.Context, from int64) error {
		var threads []int64
		var scopes []scope
		for thread := from; thread < from+16; thread++ {
			threads, scopes = append(threads, thread), append(scopes, scope{thread: thread})
			b := batch{Attempt: Attempt{Thread: thread, Epoch: 1, Run: uuid.New()}, lastID: 7, encoded: []byte("events")}
			if err := writer.append(ctx, b, time.Minute); err != nil {
				return fmt.Errorf("append: %w", err)
			}
			if batches, err := reader.read(ctx, thread, 1, 0, 10); len(batches) != 1 || string(batches[0]) != "events" {
				return fmt.Errorf("read %q: %w", batches, err)
			}
		}
		if stamps, err := reader.stamps(ctx, threads); len(stamps) != len(threads) {
			return fmt.Errorf("stamps %v: %w", stamps, err)
		}
		if err := writer.renew(ctx, scopes, time.Hour); err != nil {
			return fmt.Errorf("renew: %w", err)
		}
		if err := writer.delete(ctx, threads[1:]); err != nil {
			return fmt.Errorf("delete: %w", err)
		}
		if stamps, err := reader.stamps(ctx, threads); len(stamps) != 1 {
			return fmt.Errorf("stamps %v after deleting: %w", stamps, err)
		}
		return nil
	}
	works := func(from int64) {
		t.Helper()
		var err error
		defer func() {
			if err != nil {
				t.Log(err)
			}
		}()
		eventually(t, "the log works and wakes the reader", func() bool {
			err = use(t.Context(), from)
			return err == nil && woken.Load() >= from
		})
	}
	if err := use(t.Context(), 100); err != nil {
		t.Fatal(err)
	}
	works(200)

	first.kill()
	standby.await("OK", "CLUSTER", "FAILOVER", "TAKEOVER")
	works(300)
}
