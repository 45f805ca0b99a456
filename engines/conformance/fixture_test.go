package conformance

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/resources/resourcestest"
	"github.com/cairn-server/cairn/store"
)

// fixture is an engine, and the services from which its hosts are made.
type fixture struct {
	subject
	engine   engines.Engine
	store    store.Store
	services resourcestest.Resources
}

func newFixture(t *testing.T, s subject) *fixture {
	t.Helper()
	database := testdb.New(t)
	items, err := store.NewPostgres(t.Context(), database, store.Options{})
	must(t, err)
	f := &fixture{subject: s, store: items, services: resourcestest.New(t, database, checkpoints.New(postgres.New(database)))}
	f.services.Hosts.Store = func(string) (store.Store, error) { return items, nil }
	f.engine = s.start(t, f.services.Hosts.Store)
	return f
}

// thread is a thread of one graph. Its methods call the engine as the server does.
type thread struct {
	*fixture
	t       *testing.T
	id      uuid.UUID
	graphID string
	// settings are added to the configurable of its calls, and metadata is that of their configs.
	settings, metadata jsonx.Object
}

func (f *fixture) newThread(t *testing.T, graphID string) *thread {
	t.Helper()
	row, _, err := f.services.Threads.Insert(t.Context(), auth.System, resources.NewThread{}, 0)
	must(t, err)
	return &thread{fixture: f, t: t, id: row.ID, graphID: graphID, settings: jsonx.Object{}, metadata: jsonx.Object{}}
}

// acting sets what the graph's node does in later runs.
func (th *thread) acting(act string) *thread {
	th.settings["act"] = jsonx.Encode(act)
	return th
}

func (th *thread) graph() engines.Graph {
	configurable := jsonx.Merge(th.settings, jsonx.Object{"thread_id": jsonx.Encode(th.id)})
	return engines.Graph{ID: th.graphID, Config: jsonx.Object{"configurable": configurable.JSON(), "metadata": th.metadata.JSON()}}
}

func (th *thread) reading() engines.Host {
	th.t.Helper()
	row, err := th.services.Threads.Get(th.t.Context(), auth.System, th.id)
	must(th.t, err)
	return th.services.Hosts.Reading(row)
}

// writing claims the thread for work, and commits what that wrote.
func (th *thread) writing(run uuid.UUID, attempt int, work func(engines.Host), continues ...uuid.UUID) {
	th.t.Helper()
	ctx := th.t.Context()
	row, err := th.services.Queue.ClaimThread(ctx, auth.System, th.id)
	must(th.t, err)
	writer, err := th.services.Hosts.Saver.Writer(ctx, checkpoints.Claim{Thread: row.Key, Epoch: row.Epoch, Run: run, Attempt: attempt, Continues: continues})
	must(th.t, err)
	defer writer.Close()
	work(th.services.Hosts.Writing(row.Claim(), writer))
	must(th.t, writer.Flush(ctx))
	must(th.t, th.services.Queue.Release(ctx, row.Claim(), queue.Change{}))
}

// outcome is all that came of one attempt.
type outcome struct {
	engines.State
	*recorder
	request engines.RunRequest
	err     error
}

// attempt makes the next attempt of the request's run. A request that has had none begins a run.
func (th *thread) attempt(request engines.RunRequest, onEvent func(engines.Event)) outcome {
	th.t.Helper()
	request.Graph, request.RunID, request.Attempt = th.graph(), cmp.Or(request.RunID, uuid.New()), request.Attempt+1
	request.Durability = cmp.Or(request.Durability, "async")
	if request.StreamModes == nil {
		request.StreamModes = []string{"updates"}
	}
	result := outcome{recorder: &recorder{onEvent: onEvent}, request: request}
	th.writing(request.RunID, request.Attempt, func(host engines.Host) {
		var err error
		request.Earlier, err = host.Writer.Progress(th.t.Context())
		must(th.t, err)
		host.Events = result.recorder
		result.State, result.err = th.engine.Run(th.t.Context(), request, host)
	}, request.Continues...)
	return result
}

// run is an attempt that must succeed.
func (th *thread) run(request engines.RunRequest) outcome {
	th.t.Helper()
	result := th.attempt(request, nil)
	must(th.t, result.err)
	return result
}

// fail is an attempt that must raise an exception of the class.
func (th *thread) fail(request engines.RunRequest, class string) *engines.Exception {
	th.t.Helper()
	return wantException(th.t, th.attempt(request, nil).err, class)
}

func (th *thread) state(request engines.StateRequest) engines.State {
	th.t.Helper()
	request.Graph = th.graph()
	state, err := th.engine.State(th.t.Context(), request, th.reading())
	must(th.t, err)
	return state
}

func (th *thread) head() engines.State {
	th.t.Helper()
	return th.state(engines.StateRequest{})
}

func (th *thread) history(query engines.HistoryQuery) (states []engines.State) {
	th.t.Helper()
	query.Limit, query.WithValues = cmp.Or(query.Limit, 100), true
	for state, err := range th.engine.History(th.t.Context(), engines.HistoryRequest{Graph: th.graph(), HistoryQuery: query}, th.reading()) {
		must(th.t, err)
		states = append(states, state)
	}
	return states
}

func (th *thread) update(request engines.UpdateRequest) (updated engines.Updated, err error) {
	th.t.Helper()
	request.Graph = th.graph()
	th.writing(uuid.New(), 0, func(host engines.Host) { updated, err = th.engine.Update(th.t.Context(), request, host) })
	return updated, err
}

// recorder implements engines.Events.
type recorder struct {
	mu sync.Mutex
	// events were emitted at once, and held only for a pause.
	events, held    []engines.Event
	answersAccepted bool
	steps           int
	onEvent         func(engines.Event)
}

func (r *recorder) Emit(event engines.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
	if r.onEvent != nil {
		r.onEvent(event)
	}
}

func (r *recorder) EmitOnPause(event engines.Event) { r.held = append(r.held, event) }
func (r *recorder) AnswersAccepted()                { r.answersAccepted = true }
func (r *recorder) StepEnded(time.Duration)         { r.steps++ }

// last returns the data of the last event with the name.
func (r *recorder) last(name string) (data json.RawMessage) {
	for _, event := range r.events {
		if event.Name == name {
			data = event.Data
		}
	}
	return data
}

// input and resume return requests. Their arguments are JSON, or a value to encode.
func input(value any, modes ...string) engines.RunRequest {
	return engines.RunRequest{Input: asJSON(value), StreamModes: modes}
}

func resume(value any) engines.RunRequest {
	return engines.RunRequest{Command: &engines.Command{Resume: asJSON(value)}}
}

const emptyLog = `{"log": []}`

// asJSON takes a string for JSON text, and encodes anything else.
func asJSON(value any) json.RawMessage {
	if text, ok := value.(string); ok {
		return json.RawMessage(text)
	}
	return jsonx.Encode(value)
}

// pick returns what a gjson path finds in a value.
func pick(value any, path string) string { return gjson.GetBytes(asJSON(value), path).Raw }

// interruptID returns the id of the pending interrupt that asks the question.
func interruptID(t *testing.T, state engines.State, question string) string {
	t.Helper()
	for _, interrupt := range state.Interrupts {
		if fields := jsonx.AsObject(interrupt); fields.Text("value") == question {
			return fields.Text("id")
		}
	}
	t.Fatalf("no interrupt asks %q among %s", question, state.Interrupts)
	return ""
}

func must(t *testing.T, err error) {
	t.Helper()
	if raised, ok := errors.AsType[*engines.Exception](err); ok {
		t.Fatalf("%v\n%s", err, raised.Traceback)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func wantException(t *testing.T, err error, class string) *engines.Exception {
	t.Helper()
	raised, ok := errors.AsType[*engines.Exception](err)
	if !ok || raised.Class != class {
		t.Fatalf("error = %v, want a %s", err, class)
	}
	return raised
}

// same compares two values as JSON, in which the order of keys does not count.
func same(t *testing.T, what string, got, want any) {
	t.Helper()
	var a, b any
	must(t, json.Unmarshal(asJSON(want), &b))
	if json.Unmarshal(asJSON(got), &a) != nil || !reflect.DeepEqual(a, b) {
		t.Errorf("%s:\n got %s\nwant %s", what, asJSON(got), asJSON(want))
	}
}

var taskID = regexp.MustCompile(`:[0-9a-f-]{36}`)

// wantEvents takes each event as its name, a space and its data. Namespaces are written without their task ids.
func wantEvents(t *testing.T, events []engines.Event, want ...string) {
	t.Helper()
	got, wanted := [][2]any{}, [][2]any{}
	for _, event := range events {
		got = append(got, [2]any{event.Name, event.Data})
	}
	for _, line := range want {
		name, data, _ := strings.Cut(line, " ")
		wanted = append(wanted, [2]any{name, asJSON(data)})
	}
	same(t, "events", taskID.ReplaceAllString(string(asJSON(got)), ""), wanted)
}
