package api_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cairn-server/cairn/internal/app/testserver"
)

// overLimit checks a refusal that tells the client when to come back.
func overLimit(t *testing.T, response testserver.Response, setting string) {
	t.Helper()
	response.Refused(429, regexp.QuoteMeta(setting))
	if seconds, _ := strconv.Atoi(response.Header.Get("Retry-After")); seconds < 1 || seconds > 60 {
		t.Errorf("Retry-After = %q, want 1 to 60", response.Header.Get("Retry-After"))
	}
}

// upload is a POST /threads whose body the test sends as it likes.
type upload struct {
	*net.TCPConn
	t *testing.T
}

func (c client) beginUpload(length int, sent string) upload {
	c.t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(c.server.URL, "http://"))
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	fmt.Fprintf(conn, "POST /threads HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%s", length, sent)
	return upload{conn.(*net.TCPConn), c.t}
}

func (u upload) refused(status int, cause string) {
	u.t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(u), nil)
	if err != nil {
		u.t.Fatal(err)
	}
	body, _ := io.ReadAll(response.Body)
	equal(u.t, "status", response.StatusCode, status)
	contains(u.t, string(body), `{"detail":"`, cause)
}

func TestBodyLimits(t *testing.T) {
	t.Parallel()
	c := start(t, testserver.Options{Env: map[string]string{"CAIRN_MAX_JSON_VALUES": "1000"}})
	c.beginUpload(1<<40, "").refused(413, "HTTP_MAX_REQUEST_BODY_BYTES")

	cut := c.beginUpload(1<<20, "{}"+strings.Repeat(" ", 1<<19))
	_ = cut.CloseWrite()
	cut.refused(400, "cut off")

	c.Post("/threads", `{"metadata":{"a":`+repeated("0", 1001)+`}}`).Refused(422, `CAIRN_MAX_JSON_VALUES \(1000\)`)
	c.Post("/threads/count", nil).Is(`0`)
	c.Post("/runs/wait", quickRun).Is(`{"say":"A"}`)
}

func TestLargeBodiesShareAnAllowance(t *testing.T) {
	t.Parallel()
	const limit = 200_000
	c := start(t, testserver.Options{Env: map[string]string{
		"HTTP_MAX_REQUEST_BODY_BYTES": strconv.Itoa(limit), "CAIRN_MAX_BUFFERED_BODY_BYTES": strconv.Itoa(limit),
	}})
	large := strings.Repeat(" ", limit-2) + "{}"
	var stalled upload
	var refusal testserver.Response
	// The two requests race for the allowance, so it can take another try until the stalled one has it.
	eventually(t, "the allowance to be taken", func() bool {
		if stalled.TCPConn != nil {
			stalled.Close()
		}
		stalled = c.beginUpload(limit, large[:limit-1])
		c.Post("/threads/count", `{}`).OK()
		refusal = c.Post("/threads/count", large)
		return refusal.Status != 200
	})
	overLimit(t, refusal, "CAIRN_MAX_BUFFERED_BODY_BYTES")
	c.Post("/threads/count", `{}`).OK()
	stalled.Close()
	eventually(t, "the allowance to return", func() bool { return c.Post("/threads/count", large).Status == 200 })
}

func TestStalledBodyTimesOut(t *testing.T) {
	t.Parallel()
	c := start(t, testserver.Options{Env: map[string]string{"CAIRN_CLIENT_TIMEOUT_SECONDS": "1"}})
	c.beginUpload(100, "{").refused(408, "CAIRN_CLIENT_TIMEOUT_SECONDS (1)")
}

func TestPageAndBatchSizes(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	for path, limit := range map[string]int{
		"/threads/search": 1000, "/assistants/search": 1000, "/runs/crons/search": 1000, "/store/items/search": 10_000, "/store/namespaces": 10_000,
	} {
		c.Post(path, with(`{}`, "limit", limit)).OK()
		c.Post(path, with(`{}`, "limit", limit+1)).Refused(422, fmt.Sprintf("to %d, got", limit))
	}
	c.Post("/runs/batch", repeated(laterRun, 1001)).Refused(422, "at most 1000, got 1001")
	const id = `"` + nobody + `"`
	c.Post("/threads/search", `{"ids":`+repeated(id, 10_001)+`}`).Refused(422, "ids: expected at most 10000")
	c.Post("/threads/prune", `{"thread_ids":`+repeated(id, 10_001)+`}`).Refused(422, "thread_ids: expected at most 10000")
	c.Post("/threads/search", `{"ids":`+repeated(id, 10_000)+`}`).Is(`[]`)
	c.Post("/runs/wait", quickRun).Is(`{"say":"A"}`)
}

func TestQueueDepthLimit(t *testing.T) {
	t.Parallel()
	const setting = "CAIRN_MAX_QUEUED_RUNS (3)"
	c := start(t, testserver.Options{Env: map[string]string{"CAIRN_MAX_QUEUED_RUNS": "3"}})
	pending := func() int { return len(c.sql(`SELECT run_id::text FROM cairn.runs WHERE status = 'pending'`)) }

	overLimit(t, c.Post("/runs/batch", repeated(laterRun, 4)), setting)
	equal(t, "pending runs", pending(), 0)
	once := c.keyed()
	first := once.Post("/runs", laterRun).OK().Get("run_id").Raw
	c.Post("/runs/batch", repeated(laterRun, 2)).OK()
	for _, path := range []string{"/runs", "/runs/stream", "/runs/wait"} {
		overLimit(t, c.Post(path, laterRun), setting)
	}
	equal(t, "pending runs", pending(), 3)
	once.Post("/runs", laterRun).Has(`{"run_id":` + first + `}`)

	c.Post("/runs/cancel", `{"status":"pending"}`).Want(204)
	eventually(t, "room in the queue", func() bool { return c.Post("/runs", with(laterRun, "after_seconds", 0.01)).Status == 200 })
	c.Post("/runs/wait", quickRun).Is(`{"say":"A"}`)
}

// This test is not parallel, because metrics belong to the process.
func TestOpenStreamsLimit(t *testing.T) {
	const setting, refusals = "CAIRN_MAX_OPEN_STREAMS (2)", `limit_refusals_total{limit="CAIRN_MAX_OPEN_STREAMS"}`
	c := start(t, testserver.Options{Env: map[string]string{"CAIRN_MAX_OPEN_STREAMS": "2"}})
	thread, refusedBefore := c.newThread(""), c.metric(refusals)
	contains(t, c.Get("/metrics").Body, "\ncairn_open_streams 0\n")

	one, two := c.Open(http.MethodGet, thread+"/stream", nil), c.Open(http.MethodGet, thread+"/stream", nil)
	one.OK()
	two.OK()
	equal(t, "open streams", c.metric("open_streams"), 2)
	for _, path := range []string{"/runs/stream", "/runs/wait"} {
		overLimit(t, c.Post(thread+path, quickRun), setting)
	}
	c.Get(thread + "/runs").Is(`[]`)
	run := "/runs/" + c.Post(thread+"/runs", quickRun).OK().Get("run_id").Str
	for _, path := range []string{"/stream", run + "/stream", run + "/join"} {
		overLimit(t, c.Get(thread+path), setting)
	}
	one.Close()
	two.Close()
	eventually(t, "the streams to close", func() bool { return c.metric("open_streams") == 0 })
	equal(t, "refusals", c.metric(refusals)-refusedBefore, 5)
	c.Post("/runs/wait", quickRun).Is(`{"say":"A"}`)
}

func TestRateLimit(t *testing.T) {
	t.Parallel()
	ann, bo := strings.Repeat("a", 16), strings.Repeat("b", 16)
	c := start(t, testserver.Options{Env: map[string]string{
		"CAIRN_RATE_LIMIT_PER_MINUTE": "1", "CAIRN_RATE_LIMIT_BURST": "3", "CAIRN_API_KEYS": "ann:" + ann + ",bo:" + bo,
	}})
	for range 3 {
		c.With("X-Api-Key", ann).Post("/threads/count", nil).OK()
	}
	for range 97 {
		overLimit(t, c.With("X-Api-Key", ann).Post("/threads/count", nil), "CAIRN_RATE_LIMIT_PER_MINUTE (1)")
	}
	for range 4 {
		c.Get("/ok").OK()
		c.Get("/ready").OK()
	}
	c.With("X-Api-Key", bo).Post("/threads/count", nil).OK()
}
