package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// newClient only parses its argument, so this test opens no connection.
func TestOnlyLoopbackIsAccepted(t *testing.T) {
	for base, want := range map[string]bool{
		"http://127.0.0.1:8123":            true,
		"http://[::1]:8123":                true,
		"http://localhost:8123/":           true,
		"http://192.0.2.1":                 false,
		"http://0.0.0.0:8123":              false,
		"http://localhost.invalid":         false,
		"http://127.0.0.1@server.invalid/": false,
		"127.0.0.1:8123":                   false,
	} {
		if _, err := newClient(base, "wait"); (err == nil) != want {
			t.Errorf("newClient(%q): error %v, want accepted = %v", base, err, want)
		}
	}
}

func TestWrongAnswersFailEveryWorkload(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"thread_id": "t", "status": "idle"}`)
	}))
	defer server.Close()
	for _, via := range []string{"wait", "stream"} {
		c, err := newClient(server.URL, via)
		if err != nil {
			t.Fatal(err)
		}
		for _, w := range workloads {
			if res, err := w.run(&bench{client: c, turns: edgeTurns, duration: 20 * time.Millisecond}, t.Context()); err == nil {
				t.Errorf("%s via %s accepted wrong answers: %v", w.name, via, res)
			}
		}
	}
}

func TestReadEvents(t *testing.T) {
	events, err := readEvents(strings.NewReader(": ping\r\n\r\nevent: a\r\ndata: 1\r\ndata: 2\r\n\r\nevent:b\ndata:3\n\ndata: cut"), time.Now())
	var got strings.Builder
	for _, e := range events {
		fmt.Fprintf(&got, "%s=%s;", e.name, e.data)
	}
	if want := "a=1\n2;b=3;"; err != nil || got.String() != want {
		t.Errorf("got %q, %v; want %q", got.String(), err, want)
	}
}

func TestLoopKeepsEverySample(t *testing.T) {
	samples, err := loop(t.Context(), 8, 100, 0, func(_ context.Context, i int) (time.Duration, error) {
		return time.Duration(i+1) * time.Millisecond, nil
	})
	if err != nil || len(samples) != 100 || percentile(samples, 50) != 50 || percentile(samples, 99) != 99 {
		t.Errorf("got %v, %v", samples, err)
	}
}
