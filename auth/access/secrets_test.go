package access_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
)

// tablesWith names the tables whose runs have the text.
func (s server) tablesWith(t *testing.T, text string) (tables []string) {
	t.Helper()
	const query = `
		SELECT array(
			SELECT 'runs' FROM cairn.runs WHERE strpos(kwargs::text, $1) > 0
			UNION SELECT 'stateless_endings' FROM cairn.stateless_endings WHERE strpos(run::text, $1) > 0
			UNION SELECT 'idempotency_keys' FROM cairn.idempotency_keys WHERE strpos(run::text, $1) > 0)`
	must(t, s.DB.QueryRow(t.Context(), query, text).Scan(&tables))
	return tables
}

func TestARunKeepsItsUsersFieldsAndHeadersOnlyUntilItHasEnded(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	const header = "a-forwarded-secret"
	ada := s.as(t, "ada", nil).with("x-org", header)
	once := func() user { return ada.with("Idempotency-Key", uuid.NewString()) }
	wantIn := func(want ...string) {
		t.Helper()
		for _, text := range []string{header, ada.Token} {
			if got := s.tablesWith(t, text); !slices.Equal(got, want) {
				t.Errorf("%s is in %q, want %q", text, got, want)
			}
		}
	}
	thread, gate := ada.thread(), newGate()
	created := once().send("POST "+thread+"/runs", gate.run).OK()
	run := created.Header.Get("Content-Location")
	wantIn("runs")
	wantWithout(t, created.Body, ada.Token)
	wantWithout(t, created.Body, header)

	gate.open()
	ada.Get(run + "/join").OK()
	webhook, _ := newReceiver(t)
	once().send("POST "+thread+"/runs/wait", doing("raise", "")).OK()
	once().send("POST "+thread+"/runs/wait", plainRun, webhook).OK()
	once().send("POST /runs/wait", plainRun, resumable).OK()
	wantIn()
	wantAt(t, ada.Get(run), "kwargs", created.Get("kwargs").Raw)

	for _, place := range []string{thread, ""} {
		never := once().send("POST "+place+"/runs", plainRun, delayed, resumable).OK()
		ada.send("POST /threads/" + never.Get("thread_id").Str + "/runs/" + never.Get("run_id").Str + "/cancel?wait=1").Want(http.StatusNoContent)
	}
	eventually(t, "the cancelled runs to lose them", func() bool { return len(s.tablesWith(t, header))+len(s.tablesWith(t, ada.Token)) == 0 })
}

func TestAUsersFieldsAreTakenOutOfRunsThatAnEarlierReleaseEnded(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	ada := s.as(t, "ada", nil)
	created := ada.send("POST "+ada.thread()+"/runs", `{"assistant_id":"agent","input":{"notes":["a\u0000b"]}}`, delayed).OK()
	_, err := s.DB.Exec(t.Context(), `UPDATE cairn.runs SET status = 'success' WHERE run_id = $1`, created.Get("run_id").Str)
	must(t, err)
	eventually(t, "the token to be erased", func() bool { return len(s.tablesWith(t, ada.Token)) == 0 })
	wantAt(t, ada.Get(created.Header.Get("Content-Location")), "kwargs", created.Get("kwargs").Raw)
}

func TestARunsContextIsShownOnlyToItsSenderAndToAdmins(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	thread := s.as(t, "ada", nil).thread()
	s.as(t, "ada", nil).send("POST "+thread+"/runs/wait", plainRun, `{"context":{"token":"from ada"}}`).OK()
	wantShown := func(name string, want bool) {
		t.Helper()
		for _, part := range []string{"/runs", "/export"} {
			if got := strings.Contains(s.as(t, name, nil).Get(thread+part).OK().Body, "from ada"); got != want {
				t.Errorf("%s shows the context to %s: %v, want %v", part, name, got, want)
			}
		}
	}
	wantShown("ada", true)
	s.handOver(t, thread, "bob")
	wantShown("bob", false)
	wantShown("root", true)
}

func TestWhoReadsAnErrorDecidesItsTextAndNotWhoRan(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	texts := map[string]string{"ada": `"An internal error occurred"`, "root": `"cannot reach postgres://***@db.internal/orders"`}
	for runner := range texts {
		thread := s.as(t, "ada", nil).thread()
		waited := s.as(t, runner, nil).send("POST "+thread+"/runs/wait", doing("raise", ""))
		wantAt(t, waited, "__error__.message", texts[runner])
		for name, text := range texts {
			reader, run := s.as(t, name, nil), waited.Header.Get("Content-Location")
			wantAt(t, reader.Get(thread), "error.message", text)
			wantAt(t, reader.Get(run), "error.message", text)
			wantAt(t, reader.Get(run+"/join"), "__error__.message", text)
		}
	}
}
