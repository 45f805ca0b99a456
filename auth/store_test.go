package auth_test

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/authtest"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/store"
)

func item(namespace, key string, value object) object {
	return object{"namespace": strings.Split(namespace, "."), "key": key, "value": value}
}

func TestAFilterGuardsTheStoresWritesPagesAndNamespaces(t *testing.T) {
	t.Parallel()
	s := startCustom(t, nil)
	anybody, ada := s.ada(t, nil), s.ada(t, rules{"*": {Return: `{"owner":"ada"}`}})
	for number := range 6 {
		owner := []string{"eve", "ada"}[number%2]
		anybody.Do(http.MethodPut, "/store/items", item("a."+owner+"."+strconv.Itoa(number), "k", object{"owner": owner, "key": "x"})).Want(http.StatusNoContent)
	}
	const eves = "/store/items?namespace=a.eve.0&key=k"
	ada.Do(http.MethodPut, "/store/items", item("a.eve.0", "k", object{"owner": "ada"})).Want(http.StatusForbidden)
	ada.Do(http.MethodPut, "/store/items", item("a.eve.0", "new", object{"owner": "eve"})).Want(http.StatusForbidden)
	ada.Do(http.MethodDelete, "/store/items", item("a.eve.0", "k", nil)).Want(http.StatusNoContent)
	wantAt(t, anybody.Get(eves), "value.owner", `"eve"`)
	// A filter on the key is about the real one, whatever the value says.
	wantAt(t, s.ada(t, rules{"store.get": {Return: `{"key":"x"}`}}).Get(eves), "@this", "null")

	for _, filter := range []string{`{"owner":"ada"}`, `{"namespace":{"$contains":"ada"}}`} {
		page := s.ada(t, rules{"store.search": {Return: filter}}).Post("/store/items/search", `{"namespace_prefix":["a"],"limit":1,"offset":1}`)
		wantAt(t, page, "items.#.namespace.2", `["3"]`)
	}
	wantAt(t, ada.Post("/store/namespaces", `{"prefix":["a"],"max_depth":2}`), "namespaces", `[["a","ada"]]`)
}

func TestItemsBelongToTheOwnerThatAHandlerPutsInTheirMetadata(t *testing.T) {
	t.Parallel()
	s := startCustom(t, nil)
	owning := func(name string) rules {
		return rules{"*": {Set: map[string]string{"metadata": `{"owner":"` + name + `","token":"hunter2"}`}, Return: `{"owner":"` + name + `"}`}}
	}
	ada, bob := s.ada(t, owning("ada")), s.ada(t, owning("bob"))
	const note = "/store/items?namespace=notes&key=k"
	for _, value := range []string{`{"n":1}`, `{"owner":"bob"}`} {
		ada.Do(http.MethodPut, "/store/items", `{"namespace":["notes"],"key":"k","value":`+value+`}`).Want(http.StatusNoContent)
		wantAt(t, ada.Get(note), "value", value)
		wantAt(t, ada.Post("/store/items/search", nil), "items.#.value", "["+value+"]")
		wantAt(t, ada.Post("/store/namespaces", nil), "namespaces", `[["notes"]]`)

		wantAt(t, bob.Get(note), "@this", "null")
		wantAt(t, bob.Post("/store/items/search", nil), "items", "[]")
		wantAt(t, bob.Post("/store/namespaces", nil), "namespaces", "[]")
		bob.Do(http.MethodPut, "/store/items", item("notes", "k", object{})).Want(http.StatusForbidden)
		bob.Do(http.MethodDelete, "/store/items", item("notes", "k", nil)).Want(http.StatusNoContent)
		wantAt(t, ada.Get(note), "value", value)
	}
	found, err := s.Store.Batch(t.Context(), []store.Op{{Kind: store.Get, Namespace: []string{"notes"}, Key: "k"}})
	if err != nil || string(found[0].Item.Metadata) != `{"owner": "ada"}` {
		t.Errorf("the stored item is %+v: %v", found, err)
	}

	// What a graph puts belongs to the user for whom it works, whoever had the item before, unless its value names another.
	handlers := &authtest.Handlers{}
	guard := auth.NewCustom(handlers, nil)
	forBob := graphStore(t, guard, signIn(t, guard, handlers.User("bob", owning("bob")).Token).Actor, s.Store)
	if _, err := forBob.Batch(t.Context(), []store.Op{{Kind: store.Put, Namespace: []string{"gifts"}, Key: "k", Value: []byte(`{"owner":"ada"}`)}}); err != nil {
		t.Fatal(err)
	}
	wantAt(t, ada.Get("/store/items?namespace=gifts&key=k"), "value", `{"owner":"ada"}`)
	mustPut(t, forBob, "notes", "k")
	wantAt(t, bob.Get(note), "value", "{}")
	wantAt(t, ada.Get(note), "@this", "null")
	mustPut(t, s.Store, "notes", "k")
	wantAt(t, bob.Get(note), "@this", "null")
}

func TestARewrittenOperationIsUsedAndChecked(t *testing.T) {
	t.Parallel()
	s := startCustom(t, nil)
	setting := func(member, value string) rules { return rules{"*": {Set: map[string]string{member: value}}} }
	moved, note := s.ada(t, setting("namespace", `["moved"]`)), item("a.b", "k", object{"n": 1})
	s.ada(t, nil).Do(http.MethodPut, "/store/items", item("other", "k", object{})).Want(http.StatusNoContent)
	moved.Do(http.MethodPut, "/store/items", note).Want(http.StatusNoContent)
	wantAt(t, s.ada(t, nil).Get("/store/items?namespace=moved&key=k"), "value", `{"n":1}`)
	wantAt(t, s.ada(t, setting("key", `"k"`)).Get("/store/items?namespace=moved&key=asked"), "value", `{"n":1}`)
	wantAt(t, moved.Post("/store/namespaces", nil), "namespaces", `[["moved"]]`)
	wantAt(t, s.ada(t, setting("filter", `{"n":1}`)).Post("/store/items/search", nil), "items.#.namespace", `[["moved"]]`)

	s.ada(t, setting("namespace", `["ada@example.com"]`)).Do(http.MethodPut, "/store/items", note).Want(http.StatusUnprocessableEntity)
	for member, value := range map[string]string{"namespace": `"text"`, "limit": `"1"`, "query": "1"} {
		s.ada(t, setting(member, value)).Post("/store/items/search", nil).Want(http.StatusInternalServerError)
	}
}

func newStore(t *testing.T) store.Store {
	t.Helper()
	all, err := store.NewPostgres(t.Context(), testdb.New(t), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// graphStore is the Store as the code of a graph that works for the actor sees it.
func graphStore(t *testing.T, guard auth.Guard, actor auth.Actor, all store.Store) store.Store {
	t.Helper()
	caller, err := auth.Redeem(guard, actor.Ticket())
	if err != nil {
		t.Fatal(err)
	}
	return caller.Store(all)
}

func put(t *testing.T, into store.Store, namespace, key string) error {
	_, err := into.Batch(t.Context(), []store.Op{{Kind: store.Put, Namespace: strings.Split(namespace, "."), Key: key, Value: jsonx.Object{}.JSON()}})
	return err
}

func mustPut(t *testing.T, into store.Store, namespace, key string) {
	t.Helper()
	if err := put(t, into, namespace, key); err != nil {
		t.Fatal(err)
	}
}

// wantItems checks all that a search without a prefix finds, each as namespace/key.
func wantItems(t *testing.T, in store.Store, want ...string) {
	t.Helper()
	results, err := in.Batch(t.Context(), []store.Op{{Kind: store.Search}})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, hit := range results[0].Items {
		got = append(got, strings.Join(hit.Namespace, ".")+"/"+hit.Key)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("items = %q, want %q", got, want)
	}
}

func TestAHandlersRewritingDividesTheStoreForGraphs(t *testing.T) {
	t.Parallel()
	isEmpty := func(value jsonx.Object) bool { return string(value["namespace"]) == "[]" }
	for name, tc := range map[string]struct {
		registered []string
		script     rules
	}{
		"one handler for everything":                  {},
		"a handler for reads only":                    {registered: []string{"store:get"}},
		"clients who may not write":                   {script: rules{"store.put": {Status: http.StatusForbidden}}},
		"a handler that leaves an empty prefix alone": {script: rules{"store.search": {Return: "null", If: isEmpty}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all, handlers := newStore(t), &authtest.Handlers{Names: tc.registered}
			guard := auth.NewCustom(handlers, nil)
			guard.Shared = [][]string{{"wiki"}}
			storeOf := func(name string) store.Store {
				return graphStore(t, guard, signIn(t, guard, handlers.User(name, tc.script).Token).Actor, all)
			}
			ada, bob := storeOf("ada"), storeOf("bob")
			mustPut(t, ada, "memories", "hers")
			mustPut(t, ada, "wiki", "page")
			mustPut(t, bob, "memories", "his")
			wantItems(t, ada, "memories/hers", "wiki/page")
			wantItems(t, bob, "memories/his", "wiki/page")
			wantItems(t, all, "ada.memories/hers", "bob.memories/his", "wiki/page")
		})
	}
}

func TestWhatElseAStoreHandlerDoesToAGraph(t *testing.T) {
	t.Parallel()
	all, handlers := newStore(t), &authtest.Handlers{}
	guard := auth.NewCustom(handlers, nil)
	storeOf := func(name string, script rule) store.Store {
		return graphStore(t, guard, signIn(t, guard, handlers.User(name, rules{"*": script}).Token).Actor, all)
	}
	moving := func(namespace string) rule { return rule{Set: map[string]string{"namespace": namespace}} }

	// Refusals and filters are for clients only.
	for _, script := range []rule{authtest.Deny, {Status: http.StatusForbidden}, {Return: `{"owner":"ada"}`}} {
		mustPut(t, storeOf("ada", script), "common", "k")
		wantItems(t, storeOf("bob", script), "common/k")
	}
	for _, script := range []rule{{Err: &auth.HandlerException{Class: "KeyError"}}, moving(`[]`), moving(`"text"`)} {
		if err := put(t, storeOf("ada", script), "lost", "k"); !errors.Is(err, auth.ErrHandler) {
			t.Errorf("with %+v, error = %v, want a handler's failure", script, err)
		}
	}
	if err := put(t, storeOf("ada", moving(`["ada@example.com"]`)), "lost", "k"); !fault.Is(err, fault.Invalid) {
		t.Errorf("with a period in a label, error = %v, want an invalid request", err)
	}
	wantItems(t, all, "common/k")
}

func TestBuiltinAuthDividesTheStoreByOwner(t *testing.T) {
	t.Parallel()
	all := newStore(t)
	guard, err := auth.NewBuiltin(t.Context(), config.Auth{
		APIKeys: []config.APIKey{{Subject: "alice", Key: "a"}, {Subject: "bob", Key: "b"}, {Subject: "root", Key: "r", Admin: true}},
		Shared:  [][]string{{"team"}}, SharedReadOnly: [][]string{{"docs"}},
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
	alice, bob, root := signIn(t, guard, "a"), signIn(t, guard, "b"), signIn(t, guard, "r")
	mustPut(t, alice.Store(all), "memories", "hers")
	mustPut(t, alice.Store(all), "team", "plan")
	mustPut(t, graphStore(t, guard, bob.Actor, all), "memories", "his")
	mustPut(t, root.Store(all), "docs", "faq")
	if err := put(t, bob.Store(all), "docs", "faq"); !fault.Is(err, fault.Forbidden) {
		t.Errorf("a write to a read-only namespace: error = %v, want a refusal", err)
	}

	alices := []string{"docs/faq", "memories/hers", "team/plan"}
	wantItems(t, graphStore(t, guard, alice.Actor, all), alices...)
	wantItems(t, bob.Store(all), "docs/faq", "memories/his", "team/plan")
	// An admin's graph sees everything, except on another's thread, where it sees what that owner would.
	onThreadOf := func(owner string) auth.Actor { return root.Actor.On(jsonx.Object{auth.OwnerKey: jsonx.Encode(owner)}) }
	wantItems(t, graphStore(t, guard, onThreadOf("root"), all), "docs/faq", "team/plan", "~alice.memories/hers", "~bob.memories/his")
	wantItems(t, graphStore(t, guard, onThreadOf("alice"), all), alices...)
}
