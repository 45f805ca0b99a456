package testdb

import (
	"bytes"
	"context"
	"net"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/cairn-server/cairn/internal/db"
)

// Cut simulates a lost connection. It breaks the first connection on which a statement has Marker
// among its arguments.
type Cut struct {
	Marker string
	// AtCommit makes the cut at the commit that follows that statement instead.
	AtCommit bool
	// Delivered lets PostgreSQL execute the statement, and loses only the answer.
	Delivered bool
	// Meanwhile, if set, runs just before the connection breaks.
	Meanwhile atomic.Pointer[func()]
	made      atomic.Bool
}

// Open is like New, but connects through a proxy that makes the cut. The test fails
// if the cut never happens.
func (c *Cut) Open(t testing.TB) *db.DB {
	t.Helper()
	uri, err := url.Parse(URI(t))
	if err != nil {
		t.Fatal(err)
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = listener.Close()
		if !c.made.Load() {
			t.Errorf("no statement had %q", c.Marker)
		}
	})
	go func(target string) {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go c.relay(client, target)
		}
	}(uri.Host)
	uri.Host, uri.RawQuery = listener.Addr().String(), "sslmode=disable"
	return NewAt(t, uri.String())
}

func (c *Cut) relay(client net.Conn, target string) {
	defer func() { _ = client.Close() }()
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", target)
	if err != nil {
		return
	}
	var cutting atomic.Bool
	go func() {
		defer func() { _ = server.Close() }()
		marked := false
		pipe(server, client, func(sent []byte) bool {
			marked = marked || bytes.Contains(sent, []byte(c.Marker))
			if marked && (!c.AtCommit || bytes.Contains(sent, []byte("commit\x00"))) && c.made.CompareAndSwap(false, true) {
				cutting.Store(true)
				return c.Delivered
			}
			return true
		})
	}()
	pipe(client, server, func([]byte) bool { return !cutting.Load() })
	if meanwhile := c.Meanwhile.Load(); cutting.Load() && meanwhile != nil {
		(*meanwhile)()
	}
}

// pipe copies from one connection to another until passes returns false.
func pipe(to, from net.Conn, passes func([]byte) bool) {
	buffer := make([]byte, 1<<16)
	for {
		n, err := from.Read(buffer)
		if err != nil || !passes(buffer[:n]) {
			return
		}
		_, _ = to.Write(buffer[:n])
	}
}
