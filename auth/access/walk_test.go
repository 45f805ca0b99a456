package access_test

import (
	"bytes"
	"log/slog"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/internal/app/testserver"
)

// strangers are the headers of callers who have no valid credentials.
var strangers = []http.Header{
	{},
	{"Authorization": {"Bearer alice-wrong-0123456789abcdef"}, "X-Api-Key": {"alice"}},
	{"X-Auth-Scheme": {"langsmith"}, "X-Cairn-Loopback": {""}, "X-Cairn-Acting-For": {"eyJhZG1pbiI6dHJ1ZX0"}},
}

// TestRouteWalk shows that no route lets a stranger or a second user read or change the first user's data.
// It is not parallel, because it reads the process's log.
func TestRouteWalk(t *testing.T) {
	log := captureLog(t)
	for kind, start := range map[string]func(*testing.T) server{"builtin": startBuiltin, "custom": startCustom} {
		t.Run(kind, func(t *testing.T) {
			s := start(t)
			alice, bob := s.as(t, "alice", nil), s.as(t, "bob", nil)
			t.Run("others neither read nor change her data", func(t *testing.T) { walkAsOthers(t, s, s.holding(t, alice.User), s.holding(t, bob.User)) })
			t.Run("others get nothing by commands", func(t *testing.T) { walkCommands(t, s, s.holding(t, alice.User), s.holding(t, bob.User)) })
			t.Run("she can use every route", func(t *testing.T) { walkAsAlice(t, s, s.holding(t, alice.User)) })
			t.Run("the document asks for no credentials where none are needed", func(t *testing.T) { wantPublicRoutesDocumented(t, s) })

			wantWith(t, log(), `"msg":"request"`)
			for _, credential := range []string{alice.Token, bob.Token, "0123456789abcdef"} {
				if strings.Contains(log(), credential) {
					t.Errorf("the log has the credential %q", credential)
				}
			}
		})
	}

	served := map[string]bool{}
	for _, route := range gjson.Get(log(), `..#(msg=="route")#`).Array() {
		served[route.Get("method").Str+" "+route.Get("pattern").Str] = true
	}
	for route := range served {
		if _, ok := routeCases[route]; !ok {
			t.Errorf("%s needs a line in routeCases", route)
		}
	}
	for route := range routeCases {
		if !served[route] {
			t.Errorf("%s is in routeCases, but the router does not have it", route)
		}
	}
}

func walkAsOthers(t *testing.T, s server, alice, bob user) {
	w := newWorld(s, alice)
	before := s.alicesRows(t)
	for _, c := range allCases() {
		for _, header := range strangers {
			stranger := s.Client(t)
			for name := range header {
				stranger = stranger.With(name, header.Get(name))
			}
			response := w.send(stranger, c)
			if c.public && response.Status >= 400 || !c.public && response.Status != http.StatusUnauthorized {
				t.Errorf("%s with %v: status = %d: %.300s", c.route, header, response.Status, response.Body)
			}
			wantWithout(t, response.Body, secret)
		}

		response := w.send(bob.Client, c)
		var expected bool
		switch {
		case c.adminsOnly:
			expected = response.Status == http.StatusForbidden
		case c.bobGets == nil && !c.anyAnswer:
			expected = response.Status == http.StatusNotFound || response.Status == http.StatusConflict
		default:
			expected = response.Status < 400
		}
		if !expected || c.bobGets != nil && !c.bobGets(response) {
			t.Errorf("%s as Bob: status = %d: %.300s", c.route, response.Status, response.Body)
		}
		wantWithout(t, response.Body, secret)
		// A refusal may repeat the id that it was asked for.
		if response.Status < 400 && response.Get("type").Str != "error" {
			for name, value := range w {
				if strings.HasSuffix(name, "_id") && name != c.repeats {
					wantWithout(t, response.Body, value)
				}
			}
		}
		if after := s.alicesRows(t); after != before {
			t.Fatalf("%s changed Alice's rows from\n%s\nto\n%s", c.route, before, after)
		}
	}
}

// walkAsAlice shows that each case is a valid request, which Bob is refused only because of who he is.
func walkAsAlice(t *testing.T, s server, alice user) {
	w := newWorld(s, alice)
	for _, c := range allCases() {
		client := alice.Client
		if c.adminsOnly {
			client = s.as(t, "root", nil).Client
		}
		response := w.send(client, c)
		if c.alicesStatus == 0 && response.Status >= 400 || c.alicesStatus != 0 && response.Status != c.alicesStatus {
			t.Errorf("%s: status = %d: %.300s", c.route, response.Status, response.Body)
		}
		if c.bobGets != nil && c.bobGets(response) {
			t.Errorf("%s: Alice gets no more than Bob: %.300s", c.route, response.Body)
		}
		if c.spends {
			w = newWorld(s, alice)
		}
	}
}

func walkCommands(t *testing.T, s server, alice, bob user) {
	w := newWorld(s, alice)
	thread, before := "/threads/"+w["thread_id"], s.alicesRows(t)
	for _, header := range strangers {
		if _, status := dial(t, s.URL+thread+"/stream/events", header); status != http.StatusUnauthorized {
			t.Errorf("a handshake with %v: status = %d, want 401", header, status)
		}
	}
	for _, c := range commandCases {
		for _, reply := range []gjson.Result{bob.command(thread, c.method, w.fill(c.params)), bob.socket(thread).command(c.method, w.fill(c.params))} {
			wantWith(t, reply.Raw, `"type":"error"`)
			wantWithout(t, reply.Raw, secret)
		}
		if s.alicesRows(t) != before {
			t.Fatalf("%s changed Alice's rows", c.method)
		}
	}
	for _, c := range commandCases {
		wantWith(t, alice.socket(thread).command(c.method, w.fill(c.params)).Raw, `"type":"success"`)
	}
}

func wantPublicRoutesDocumented(t *testing.T, s server) {
	var want, got []string
	for _, c := range allCases() {
		if c.public {
			want = append(want, strings.Replace(c.route, "*", "{path}", 1))
		}
	}
	for path, operations := range s.Client(t).Get("/openapi.json").OK().Get("paths").Map() {
		for method, operation := range operations.Map() {
			if isJSON(operation.Get("security"), "[]") {
				got = append(got, strings.ToUpper(method)+" "+path)
			}
		}
	}
	slices.Sort(want)
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the document's public routes are %q, want %q", got, want)
	}
}

// world has the values for the names in braces that the cases use.
type world map[string]string

// newWorld gives Alice one of everything, all at rest.
func newWorld(s server, alice user) world {
	alice.t.Helper()
	newThread := func() string { return "/threads/" + alice.send("POST /threads", hers).OK().Get("thread_id").Str }
	assistant := alice.assistant(hers, `{"context":`+member("secret", secret)+`}`)
	thread, busy, plain := newThread(), newThread(), newThread()
	run := join(noting(secret), member("assistant_id", assistant), `{"stream_resumable":true}`)
	asked := alice.send("POST "+thread+"/runs/wait", run, `{"input":{"notes":["`+secret+`"],"do":"ask"}}`).OK()
	alice.send("PUT /store/items", note, `{"value":`+member("text", secret)+`}`).Want(http.StatusNoContent)
	w := world{
		"assistant_id":        assistant,
		"thread_id":           idOf(thread),
		"run_id":              idOf(asked.Header.Get("Content-Location")),
		"interrupt_id":        asked.Get("__interrupt__.0.id").Str,
		"checkpoint_id":       alice.Get(thread + "/state").OK().Get("checkpoint.checkpoint_id").Str,
		"stateless_run_id":    idOf(alice.send("POST /runs/wait", run).OK().Header.Get("Content-Location")),
		"failed_run_id":       idOf(alice.fail(newThread())),
		"busy_thread_id":      idOf(busy),
		"waiting_run_id":      idOf(alice.run(busy, run, delayed)),
		"plain_thread_id":     idOf(plain),
		"plain_checkpoint_id": alice.send("POST "+plain+"/checkpoints", `{"values":`+member("a", secret)+`}`).OK().Get("checkpoint_id").Str,
		"cron_id":             idOf(alice.cron("", run, hers, disabled)),
		"archive":             alice.Get(alice.thread() + "/export").OK().Body,
		"unused":              uuid.NewString(),
		"namespace":           "inner",
		"file":                "start.js",
		"home":                "alice",
	}
	if s.handlers == nil {
		w["home"] = "~alice"
	}
	return w
}

var placeholder = regexp.MustCompile(`\{\w+\}`)

func (w world) fill(template string) string {
	return placeholder.ReplaceAllStringFunc(template, func(name string) string { return w[strings.Trim(name, "{}")] })
}

// send leaves the body of an event stream unread, since it may never end.
func (w world) send(client testserver.Client, c routeCase) testserver.Response {
	method, pattern, _ := strings.Cut(strings.TrimSuffix(c.route, "*"), " ")
	renamed := maps.Clone(w)
	for name, other := range c.ids {
		renamed[name] = w[other]
	}
	stream := client.Open(method, renamed.fill(pattern)+w.fill(c.query), w.fill(c.body))
	defer stream.Close()
	if strings.HasPrefix(stream.Header.Get("Content-Type"), "text/event-stream") {
		return stream.Response
	}
	return stream.ReadAll()
}

// alicesRows need not include checkpoints, because every change to a thread's checkpoints raises the epoch in its row.
func (s server) alicesRows(t *testing.T) (rows string) {
	t.Helper()
	const query = `
		WITH her_threads AS (SELECT * FROM cairn.threads WHERE metadata_index @> '{"owner": "alice"}'),
			her_assistants AS (SELECT * FROM cairn.assistants WHERE metadata_index @> '{"owner": "alice"}' OR is_default),
			hers AS (SELECT thread_id FROM her_threads UNION SELECT assistant_id FROM her_assistants WHERE NOT is_default)
		SELECT string_agg(line, E'\n' ORDER BY line) FROM (
			SELECT t::text FROM her_threads t UNION ALL SELECT a::text FROM her_assistants a
			UNION ALL SELECT r::text FROM cairn.runs r WHERE thread_id IN (TABLE hers) OR assistant_id IN (TABLE hers)
			UNION ALL SELECT c::text FROM cairn.crons c WHERE user_id = 'alice' OR thread_id IN (TABLE hers) OR assistant_id IN (TABLE hers)
			UNION ALL SELECT i::text FROM cairn.store_items i WHERE namespace[1] IN ('alice', '~alice')
		) AS lines (line)`
	must(t, s.DB.QueryRow(t.Context(), query).Scan(&rows))
	return rows
}

type lockedBuffer struct {
	sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.buffer.Write(data)
}

// captureLog keeps all of the process's log as lines of JSON, until the test ends. The test must not be parallel.
func captureLog(t *testing.T) (read func() string) {
	before, log := slog.Default(), &lockedBuffer{}
	slog.SetDefault(slog.New(slog.NewJSONHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	t.Cleanup(func() { slog.SetDefault(before) })
	return func() string {
		log.Lock()
		defer log.Unlock()
		return log.buffer.String()
	}
}
