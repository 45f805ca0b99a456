package api_test

import (
	"bytes"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/internal/app/testserver"
)

// Metrics and the log belong to the process, so the tests that read them are not parallel.

// metric returns the value of a series, which is named without "cairn_" and with its labels. It is 0 if there is none.
func (c client) metric(series string) float64 {
	c.t.Helper()
	_, rest, _ := strings.Cut(c.Get("/metrics").OK().Body, "\ncairn_"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseFloat(text, 64)
	return value
}

// capturedLog has the log as JSON lines.
type capturedLog struct {
	mu    sync.Mutex
	lines bytes.Buffer
}

func captureLog(t *testing.T) *capturedLog {
	log, before := &capturedLog{}, slog.Default()
	slog.SetDefault(slog.New(slog.NewJSONHandler(log, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return log
}

func (l *capturedLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.Write(line)
}

func (l *capturedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.String()
}

// line waits for the first line in which the field has the value.
func (l *capturedLog) line(t *testing.T, field, value string) (found string) {
	t.Helper()
	eventually(t, "a line with "+value, func() bool {
		found = gjson.Get(l.String(), `..#(`+field+`=="`+value+`")`).Raw
		return found != ""
	})
	return found
}

func TestHealthAndInfo(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	for _, path := range []string{"/", "/ok", "/ok?check_db=1"} {
		c.Get(path).Is(`{"ok":true}`)
	}
	c.Do(http.MethodHead, "/ok", nil).OK()
	c.Get("/ready").Has(`{"ok":true,"draining":false,"services.postgres.ok":true,"services.postgres.required":true}`)
	c.Get("/info").Has(`{"flags.crons":true,"flags.mcp":true,"flags.strict_resume":true,"flags.langsmith":false,"metadata":{"server":"cairn"}}`)
	c.Get("/whoami").Is(`{"auth":"none","authenticated":true,"identity":null,"admin":true}`)

	equal(t, "the request's id", c.With("X-Request-Id", "mine").Get("/ok").Header.Get("X-Request-Id"), "mine")
	equal(t, "the length of a new id", len(c.With("X-Request-Id", strings.Repeat("x", 201)).Get("/ok").Header.Get("X-Request-Id")), len(nobody))
}

func TestInternalErrorNamesOnlyItsRequest(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	c.sql(`ALTER TABLE cairn.store_items RENAME TO elsewhere`)
	c.With("X-Request-Id", "r1").Post("/store/namespaces", nil).Refused(500, "^internal error; the server's log has it under request r1$")
}

func TestAccessLog(t *testing.T) {
	log := captureLog(t)
	c := start(t, testserver.Options{Config: map[string]any{"http": map[string]any{
		"logging_headers": map[string]any{"includes": []string{"X-Shop-*", "authorization", "cookie"}, "excludes": []string{"*-debug"}},
	}}})
	c.With("X-Request-Id", "a-probe").Get("/ok")
	c.With("X-Request-Id", "lost").Get("/nowhere%0Aforged?access_token=hush")
	testserver.HasJSON(t, log.line(t, "request_id", "lost"), `{"status":404,"path":"/nowhere\nforged"}`)

	c.With("Authorization", "hush").With("Cookie", "hush").With("X-Shop-Api-Key", "hush").
		With("X-Shop-Region", "north").With("X-Shop-Debug", "1").With("X-Request-Id", "with-headers").Get("/info")
	testserver.HasJSON(t, log.line(t, "request_id", "with-headers"),
		`{"headers":{"authorization":"[redacted]","cookie":"[redacted]","x-shop-api-key":"[redacted]","x-shop-region":"north"}}`)
	lacks(t, log.String(), "hush")
	lacks(t, log.String(), "a-probe")
}

func TestClientsCannotAddLabels(t *testing.T) {
	const series = `http_requests_total{method="_OTHER",route="unmatched",status="405"}`
	c := startDefault(t)
	before := c.metric(series)
	c.Do("BREW", "/some-path", nil).Want(405)
	eventually(t, "the request to be counted", func() bool { return c.metric(series) == before+1 })
	lacks(t, c.Get("/metrics").Body, "some-path")
	c.Get("/metrics?format=json").Refused(422, "^format")
}

func TestMetricsShowTheQueue(t *testing.T) {
	const due, scheduled = `queue_runs{state="due"}`, `queue_runs{state="scheduled"}`
	c := startDefault(t)
	thread := c.newThread("")
	c.Post(thread+"/runs", laterRun).OK()
	equal(t, scheduled, c.metric(scheduled), 1)
	// A thread that is claimed keeps its run waiting.
	c.sql(`UPDATE cairn.threads SET lease_until = now() + '1 hour'`)
	c.sql(`UPDATE cairn.runs SET due_at = now() - '90 s'::interval, updated_at = '2020-01-01'`)
	equal(t, "due and scheduled runs", []float64{c.metric(due), c.metric(scheduled)}, []float64{1, 0})
	if age := c.metric("queue_oldest_seconds"); age < 90 {
		t.Errorf("the oldest run has waited %g s, want at least 90", age)
	}
}

func TestMetricsCountSweeps(t *testing.T) {
	often := map[string]any{"ttl": map[string]any{"sweep_interval_minutes": 0.002}}
	c := start(t, testserver.Options{Config: map[string]any{"checkpointer": often, "store": often}})
	for sweep, request := range map[string][2]string{
		"threads": {"POST /threads", `{"ttl":{"ttl":0.0001,"strategy":"delete"}}`},
		"store":   {"PUT /store/items", `{"namespace":["n"],"key":"k","value":{},"ttl":0.0001}`},
	} {
		swept, sweeps := `swept_total{action="deleted",sweep="`+sweep+`"}`, `sweep_duration_seconds_count{outcome="success",sweep="`+sweep+`"}`
		sweptBefore, sweepsBefore := c.metric(swept), c.metric(sweeps)
		c.send(request[0], request[1])
		eventually(t, swept, func() bool { return c.metric(swept) == sweptBefore+1 && c.metric(sweeps) > sweepsBefore })
	}
}
