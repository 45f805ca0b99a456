package runner_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/enginetest"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
)

func TestTheEventsThatTheServerAddsToARun(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{})
	onPause := engines.Event{Name: "custom", Data: json.RawMessage(`"paused"`)}
	for _, tc := range []struct {
		name string
		play func(*testing.T, *rt.Attempt)
		// want are the names of the events after the first step, and data is part of the last one.
		want, data string
	}{
		{"success", func(_ *testing.T, a *rt.Attempt) {
			a.Host.Events.EmitOnPause(onPause)
			a.End(nil)
		}, "", `"log":"A"`},
		{"a pause", func(t *testing.T, a *rt.Attempt) {
			a.Host.Events.EmitOnPause(onPause)
			a.End(a.Pause(t.Context(), "id", "why?"))
		}, "custom updates values", `"__interrupt__":[{"id":"id","value":"why?"}]`},
		{"an exception", func(_ *testing.T, a *rt.Attempt) { a.End(enginetest.Raise("ValueError", "no")) }, "error", "ValueError"},
		{"a retry", func(t *testing.T, a *rt.Attempt) {
			a.End(&engines.Crash{})
			r.Attempt(t, a.ID).End(nil)
		}, "metadata", `"attempt":2`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			thread := r.NewThread(t)
			stream := thread.Open(http.MethodPost, thread.Path+"/runs/stream", rt.Held("A").With("stream_mode", []string{"values", "updates", "custom"}))
			tc.play(t, r.Attempt(t, rt.RunID(stream.Response)))
			events := stream.Events()
			var names []string
			for _, event := range events {
				names = append(names, event.Name)
			}
			rt.Equal(t, "events", strings.Join(names, " "), strings.TrimSpace("metadata updates values "+tc.want))
			rt.Contains(t, "the last event", events[len(events)-1].Data, tc.data)
		})
	}
}

func TestAWebhookIsQueuedInTheCommitThatEndsItsRun(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{Config: map[string]any{"webhooks": rt.Body{"url": rt.Body{"disable_loopback": false}}}})
	// The trigger notes the transaction of each insertion, because a delivery changes its row.
	r.Exec(t, `CREATE TABLE cairn.noted (run_id uuid)`)
	r.Exec(t, `CREATE FUNCTION cairn.note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO cairn.noted VALUES (new.run_id); RETURN new; END'`)
	r.Exec(t, `CREATE TRIGGER note AFTER INSERT ON cairn.webhook_deliveries FOR EACH ROW EXECUTE FUNCTION cairn.note()`)
	for _, tc := range []struct {
		name, cancel string
		stateless    bool
		err          error
		want         string
	}{
		{name: "success", want: `["success",{"log":"A"}]`},
		{name: "error", err: enginetest.Raise("ValueError", "no"), want: `["error",{"log":"A"},"ValueError","no"]`},
		{name: "interrupt", cancel: "interrupt", want: `["interrupted",{"log":"A"},"RunCancelled",`},
		{name: "rollback", cancel: "rollback", want: `["rollback",null,"RunCancelled",`},
		{name: "stateless", stateless: true, want: `["success"]`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			payloads := make(chan []byte, 10)
			receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
				body, _ := io.ReadAll(request.Body)
				payloads <- body
			}))
			defer receiver.Close()
			thread := r.NewThread(t)
			if tc.stateless {
				thread.Path = ""
			}
			attempt := thread.Hold(rt.Held("A").With("webhook", receiver.URL).With("metadata", rt.Body{"topic": "tides"}))
			if tc.cancel != "" {
				thread.Cancel(attempt.ID, tc.cancel)
			}
			attempt.End(tc.err)

			payload := gjson.ParseBytes(rt.Receive(t, "the webhook", payloads))
			rt.Contains(t, "payload", payload.Get("[status,values,error.error,error.message]").Raw, tc.want)
			rt.Equal(t, "its run", payload.Get("[run_id,metadata.topic]").Raw, `["`+attempt.ID+`","tides"]`)
			rt.Equal(t, "whether it ended after it started", payload.Get("run_ended_at").Time().After(payload.Get("run_started_at").Time()), true)
			if !tc.stateless && tc.cancel != "rollback" {
				const sameCommit = `SELECT r.xmin = n.xmin FROM cairn.runs r JOIN cairn.noted n USING (run_id) WHERE run_id = $1`
				rt.Equal(t, "whether it was in the same commit", r.Value(t, sameCommit, attempt.ID), "true")
			}
		})
	}
}
