package relay_test

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"testing"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/enginetest"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// signing puts its release and the user into each state that it reads, in place of the next nodes.
type signing struct {
	engines.Engine
	release string
	// hold, if set, is called before each update.
	hold func()
}

func (e signing) sign(state engines.State, graph engines.Graph) engines.State {
	state.Next = []string{e.release, graph.Actor.Settings.Text("langgraph_auth_user_id")}
	return state
}

func (e signing) Code(string) engines.Code { return engines.Code{Fingerprint: e.release} }

func (e signing) State(ctx context.Context, request engines.StateRequest, host engines.Host) (engines.State, error) {
	state, err := e.Engine.State(ctx, request, host)
	return e.sign(state, request.Graph), err
}

func (e signing) History(ctx context.Context, request engines.HistoryRequest, host engines.Host) iter.Seq2[engines.State, error] {
	return func(yield func(engines.State, error) bool) {
		for state, err := range e.Engine.History(ctx, request, host) {
			if !yield(e.sign(state, request.Graph), err) {
				return
			}
		}
	}
}

func (e signing) Update(ctx context.Context, request engines.UpdateRequest, host engines.Host) (engines.Updated, error) {
	if e.hold != nil {
		e.hold()
	}
	if text := jsonx.AsObject(request.Supersteps[0][0].Values).Text("raise"); text != "" {
		return engines.Updated{}, enginetest.Raise("DriverError", text)
	}
	return e.Engine.Update(ctx, request, host)
}

const adasKey, bobsKey, adminsKey = "ada-0123456789abcdef", "bob-0123456789abcdef", "root-0123456789abcdef"

func release(name string, hold func()) testserver.Options {
	return testserver.Options{
		Env: map[string]string{
			"CAIRN_RELEASE": name, "CAIRN_API_KEYS": "ada:" + adasKey + ",bob:" + bobsKey, "CAIRN_ADMIN_API_KEYS": "root:" + adminsKey,
		},
		WrapEngine: func(engine engines.Engine) engines.Engine { return signing{engine, name, hold} },
	}
}

func encrypted(t *testing.T) *db.DB {
	t.Helper()
	key, err := keyring.ParseKey("sixteen test key")
	rt.Must(t, err)
	database, err := db.Open(t.Context(), db.Options{URI: testdb.URI(t), Schema: testdb.New(t).Schema(), MaxConns: 10, Keys: keyring.New(key)})
	rt.Must(t, err)
	t.Cleanup(database.Close)
	return database
}

// threadOf returns the path of a thread of Ada's with that many checkpoints. It chooses the replica's release, which thus keeps the thread.
func threadOf(t *testing.T, replica *rt.Replica, checkpoints int) string {
	t.Helper()
	replica.Client(t).Bearer(adminsKey).Post("/releases/use", map[string]any{"release": replica.Graphs.Release()}).OK()
	ada := replica.Client(t).Bearer(adasKey)
	path := "/threads/" + ada.Post("/threads", "{}").OK().Get("thread_id").Str
	for i := range checkpoints {
		ada.Post(path+"/runs/wait", rt.Say(fmt.Sprint(i))).OK()
	}
	return path
}

func TestAThreadIsReadAndUpdatedByItsOwnRelease(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, release("v1", nil))
	path := threadOf(t, v1, 23)
	v2 := v1.Beside(t, release("v2", nil))
	ada, direct := v2.Client(t).Bearer(adasKey), v1.Client(t).Bearer(adasKey)

	ada.Get(path + "/state").OK().Has(`{"next": ["v1", "ada"]}`)
	for _, query := range []string{"", "?limit=1", "?limit=20", "?limit=21", "?limit=100"} {
		rt.Equal(t, "history"+query, ada.Get(path+"/history"+query).OK().Body, direct.Get(path+"/history"+query).OK().Body)
	}
	history := ada.Get(path + "/history?limit=100").OK()
	ids := history.Strings("#.checkpoint.checkpoint_id")
	rt.Equal(t, "distinct checkpoints", len(slices.Compact(ids)), 23)
	ada.Get(path + "/state/" + ids[22]).OK().Has(`{"next": ["v1", "ada"], "values": {"log": "0"}}`)
	ada.Get(path+"/state/none").Refused(http.StatusNotFound, "checkpoint none not found")

	written := ada.Post(path+"/state", json.RawMessage(`{"values": {"exact": 12345678901234567890.10}}`)).OK().Get("checkpoint_id").Str
	state := ada.Get(path + "/state").OK().Has(`{"checkpoint_id": "` + written + `"}`)
	rt.Equal(t, "the release that wrote it", state.Get("metadata.cairn_release").Str, "v1")
	rt.Equal(t, "the number", state.Get("values.exact").Raw, "12345678901234567890.10")
	ada.Post(path+"/state", `{"values": {}, "if_checkpoint_id": "`+ids[0]+`"}`).Want(http.StatusConflict)
	ada.Post(path+"/state", `{"values": {"raise": "db.internal"}}`).Refused(http.StatusUnprocessableEntity, "DriverError: "+errortext.Hidden)
	v2.Client(t).Bearer(adminsKey).Post(path+"/state", `{"values": {"raise": "db.internal"}}`).Refused(http.StatusUnprocessableEntity, "DriverError: db.internal")
	v2.Client(t).Bearer(bobsKey).Post(path+"/state", `{"values": {}}`).Want(http.StatusNotFound)
	rt.Equal(t, "calls left", v2.Value(t, `SELECT count(*) FROM cairn.relayed_calls`), "0")

	v1.Stop()
	ada.Get(path + "/state").OK().Has(`{"next": ["v2", "ada"]}`)
}

func TestAnUpdateWhoseReplicaIsLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	began, goOn := make(chan struct{}), make(chan struct{})
	options := release("v1", func() {
		close(began)
		<-goOn
	})
	options.Database = encrypted(t)
	v1 := rt.Start(t, options)
	path := threadOf(t, v1, 1)
	v2 := v1.Beside(t, release("v2", func() { t.Error("v2 repeated the update") }))
	response := make(chan testserver.Response)
	go func() {
		response <- v2.Client(t).Bearer(adasKey).Post(path+"/state", `{"values": {"note": "private"}}`)
	}()
	rt.Receive(t, "the update", began)
	rt.Equal(t, "the request is readable", v2.Value(t, `SELECT position('private'::bytea IN request) > 0 FROM cairn.relayed_calls`), "false")

	v2.Exec(t, `UPDATE cairn.relayed_calls SET taken_by = gen_random_uuid()`)
	rt.Receive(t, "the response", response).Refused(http.StatusServiceUnavailable, "read the thread's state to see whether it was updated")
	close(goOn)
	v2.Await(t, "0", `SELECT count(lease_until) FROM cairn.threads`)
}
