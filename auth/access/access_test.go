package access_test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
	"github.com/cairn-server/cairn/resources"
)

// outcome is what a scripted handler does: it merges edits into the value, and returns result.
type outcome struct{ edits, result string }

// script has a handler for each of its keys, such as "threads:read".
type script struct {
	handlers map[string]outcome
	// seen has each event with the value that its handler was given.
	seen []string
}

func (s *script) Registered() []string { return slices.Collect(maps.Keys(s.handlers)) }

func (*script) RoundsNumbers() bool { return false }

func (*script) Authenticate(context.Context, auth.AuthenticateCall) (auth.Answer, error) {
	return auth.Answer{User: jsonx.Encode("ada")}, nil
}

func (s *script) Authorize(_ context.Context, call auth.AuthorizeCall) (auth.Answer, error) {
	s.seen = append(s.seen, call.Handler+" "+string(call.Value.JSON()))
	does := s.handlers[call.Handler]
	return auth.Answer{Result: []byte(does.result), Value: jsonx.Merge(call.Value, jsonx.AsObject([]byte(does.edits)))}, nil
}

func signIn(t *testing.T, handlers map[string]outcome) (auth.Caller, *script) {
	t.Helper()
	s := &script{handlers: handlers}
	caller, err := auth.NewCustom(s, nil).Authenticate(t.Context(), auth.Request{Request: httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)})
	if err != nil {
		t.Fatal(err)
	}
	return caller, s
}

func decoded[T any](t *testing.T, sent string) *access.Body[T] {
	t.Helper()
	body, err := access.Decode[T]([]byte(sent))
	if err != nil {
		t.Fatal(err)
	}
	return body
}

const adas, bobs = `{"owner":"ada"}`, `{"owner":"bob"}`

// ownersSeen names the owners whose resources a filter admits.
func ownersSeen(filter auth.Filter) string {
	var owners []string
	for _, metadata := range []string{adas, bobs} {
		if object := jsonx.AsObject([]byte(metadata)); filter.Admits(object) {
			owners = append(owners, object.Text("owner"))
		}
	}
	return strings.Join(owners, " ")
}

func TestRequire(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		handlers map[string]outcome
		sees     string
		fails    func(error) bool
	}{
		"no handler":                      {sees: "ada bob"},
		"a filter of its own":             {handlers: map[string]outcome{"threads:delete": {result: bobs}, "threads:read": {result: adas}}, sees: "bob"},
		"the read's filter without one":   {handlers: map[string]outcome{"threads:read": {result: adas}}, sees: "ada"},
		"nothing if that read is refused": {handlers: map[string]outcome{"threads:read": {result: "false"}}},
		"a refusal":                       {handlers: map[string]outcome{"threads:delete": {result: "false"}}, fails: auth.IsDenial},
		"a changed id": {
			handlers: map[string]outcome{"threads:delete": {edits: `{"thread_id":"other"}`}},
			fails:    func(err error) bool { return errors.Is(err, auth.ErrHandler) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			caller, _ := signIn(t, tc.handlers)
			caller, err := access.Require(t.Context(), caller, access.Target{Thread: uuid.New()}, auth.ThreadsDelete)
			if tc.fails == nil && err != nil || tc.fails != nil && !tc.fails(err) {
				t.Errorf("error = %v", err)
			}
			if threads, crons := ownersSeen(caller.Threads()), ownersSeen(caller.Crons()); threads != tc.sees || crons != "" {
				t.Errorf("sees threads of %q and crons of %q, want %q and none", threads, crons, tc.sees)
			}
		})
	}
}

func TestSearchShowsTheBodyAsSentAndAppliesEdits(t *testing.T) {
	t.Parallel()
	caller, s := signIn(t, map[string]outcome{"threads:search": {edits: `{"limit":3}`, result: adas}})
	search := decoded[resources.ThreadSearch](t, `{"metadata":{"z":1,"a":2},"sort_order":"asc"}`)
	caller, err := access.Search(t.Context(), caller, auth.ThreadsSearch, search)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{`threads:search {"ids":null,"limit":10,"metadata":{"z":1,"a":2},"offset":0,"status":null,"thread_id":null,"values":{}}`}
	if !slices.Equal(s.seen, want) {
		t.Errorf("handlers saw %q, want %q", s.seen, want)
	}
	if got := search.Value; got.Limit != 3 || got.SortOrder != "asc" || len(got.Metadata) != 2 || ownersSeen(caller.Threads()) != "ada" {
		t.Errorf("search = %+v, filter = %v", got, caller.Threads())
	}
}

func TestAnEditIsCheckedLikeTheRequest(t *testing.T) {
	t.Parallel()
	caller, _ := signIn(t, map[string]outcome{"threads:search": {edits: `{"limit":0}`}, "threads:update": {edits: `{"action":"rollback"}`}})
	_, ofBody := access.Search(t.Context(), caller, auth.ThreadsSearch, decoded[resources.ThreadSearch](t, `{}`))
	_, ofQuery := access.ListRuns(t.Context(), caller, uuid.New(), &resources.RunSearch{Page: listing.Page{Limit: 10}})
	_, ofCheck := access.CancelRuns(t.Context(), caller, uuid.Nil, &access.CancelOptions{Action: "interrupt", Reason: "taken"})
	for name, err := range map[string]error{"body": ofBody, "query": ofQuery, "Check": ofCheck} {
		if !fault.Is(err, fault.Invalid) {
			t.Errorf("%s: error = %v, want an invalid request", name, err)
		}
	}
}

func TestListRunsTakesEditedMetadataAsAFilter(t *testing.T) {
	t.Parallel()
	caller, _ := signIn(t, map[string]outcome{"threads:search": {edits: `{"metadata":` + adas + `,"offset":"4"}`}})
	search := resources.RunSearch{Page: listing.Page{Limit: 7}, Status: "error"}
	caller, err := access.ListRuns(t.Context(), caller, uuid.New(), &search)
	if err != nil || search.Limit != 7 || search.Offset != 4 || search.Status != "error" || ownersSeen(caller.Threads()) != "ada" {
		t.Errorf("search = %+v, filter = %v, error = %v", search, caller.Threads(), err)
	}
}

func TestCreateAssistantThatMayExistNeedsARead(t *testing.T) {
	t.Parallel()
	for ifExists, want := range map[string]string{"raise": "ada bob", "do_nothing": "ada"} {
		caller, s := signIn(t, map[string]outcome{"assistants:create": {edits: `{"metadata":` + adas + `}`}, "assistants:read": {result: adas}})
		request := decoded[resources.NewAssistant](t, `{"graph_id":"agent","if_exists":"`+ifExists+`"}`)
		caller, err := access.CreateAssistant(t.Context(), caller, request)
		if err != nil {
			t.Fatal(err)
		}
		if got := request.Value; got.ID == nil || !strings.Contains(s.seen[0], got.ID.String()) || got.Metadata.Text("owner") != "ada" {
			t.Errorf("%s: request = %+v after %q", ifExists, got, s.seen)
		}
		if got := ownersSeen(caller.Assistants()); got != want {
			t.Errorf("%s: sees assistants of %q, want %q", ifExists, got, want)
		}
	}
}

func TestAGrantEndsWhenItsCredentialsExpire(t *testing.T) {
	t.Parallel()
	caller, _ := signIn(t, nil)
	caller.Expiry = time.Now().Add(10 * time.Millisecond)
	grant := access.GrantConnection(t.Context(), caller, func(context.Context) (auth.Caller, error) { return caller, nil })
	defer grant.Release()
	<-grant.Context().Done()
	if !errors.Is(grant.Err(), auth.ErrExpired) {
		t.Errorf("Err = %v, want %v", grant.Err(), auth.ErrExpired)
	}
}
