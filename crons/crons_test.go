package crons

import (
	"encoding/json"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/resources/resourcestest"
)

var anyone = auth.System

// fixture has no loop: its crons tick only when a test makes them due and fires them.
type fixture struct {
	*Crons
	t *testing.T
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	t.Parallel()
	database := testdb.New(t)
	all := resourcestest.New(t, database, checkpoints.New(postgres.New(database)))
	return fixture{New(database, all.Notices, all.Graphs, all.Assistants, all.Runs), t}
}

func (f fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) exec(query string, args ...any) {
	f.t.Helper()
	_, err := f.db.Exec(f.t.Context(), query, args...)
	f.must(err)
}

func (f fixture) thread() uuid.UUID {
	id := uuid.New()
	f.exec(`INSERT INTO cairn.threads (thread_id, metadata, metadata_index) VALUES ($1, '{}', '{}')`, id)
	return id
}

func (f fixture) createAs(caller auth.Caller, thread uuid.UUID, body string) (Cron, error) {
	defaults := jsonx.Object{"assistant_id": jsonx.Encode("agent"), "schedule": jsonx.Encode("@every 24h")}
	request, err := ParseRequest(jsonx.Merge(defaults, jsonx.AsObject(json.RawMessage(body))).JSON())
	f.must(err)
	return f.Create(f.t.Context(), caller, thread, request)
}

func (f fixture) create(thread uuid.UUID, body string) Cron {
	f.t.Helper()
	cron, err := f.createAs(anyone, thread, body)
	f.must(err)
	return cron
}

func (f fixture) patch(cron Cron, body string) Cron {
	f.t.Helper()
	patch, err := cron.ParsePatch(json.RawMessage(body))
	f.must(err)
	cron, err = f.Update(f.t.Context(), anyone, cron.ID, patch)
	f.must(err)
	return cron
}

func (f fixture) reread(cron Cron) Cron {
	f.t.Helper()
	cron, err := f.Get(f.t.Context(), anyone, cron.ID)
	f.must(err)
	return cron
}

func (f fixture) makeDue(ago time.Duration) {
	f.exec(`UPDATE cairn.crons SET next_run_date = now() - $1::interval WHERE next_run_date IS NOT NULL`, ago)
}

func (f fixture) fireAll() {
	f.t.Helper()
	_, err := f.fireDue(f.t.Context())
	f.must(err)
}

func (f fixture) wantRuns(cron Cron, want int) {
	f.t.Helper()
	got, err := db.One(f.t.Context(), f.db, pgx.RowTo[int], `SELECT count(*) FROM cairn.runs WHERE metadata->>'cron_id' = $1`, cron.ID.String())
	f.must(err)
	if got != want {
		f.t.Errorf("runs = %d, want %d", got, want)
	}
}

func (f fixture) wantSkip(cron Cron, reason string) {
	f.t.Helper()
	cron = f.reread(cron)
	if !strings.Contains(cron.LastSkipReason, reason) || cron.NextRunDate != nil && !cron.NextRunDate.After(cron.Now) {
		f.t.Errorf("cron = %s, want it moved on after a skip for %q", jsonx.Encode(cron), reason)
	}
}

func TestRacingReplicasFireOnceAfterDowntime(t *testing.T) {
	f := newFixture(t)
	var all []Cron
	shared := f.thread()
	for range 5 {
		all = append(all, f.create(uuid.Nil, `{}`), f.create(shared, `{}`))
	}
	f.makeDue(1000 * time.Hour)
	var replicas sync.WaitGroup
	for range 4 {
		replicas.Go(func() {
			if _, err := f.fireDue(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	replicas.Wait()
	f.fireAll()
	for _, cron := range all {
		f.wantRuns(cron, 1)
	}
}

func TestAFailedAdvanceTakesItsRunBackAndBlocksNoOther(t *testing.T) {
	f := newFixture(t)
	failing, sound := f.create(uuid.Nil, `{"timezone":"UTC"}`), f.create(uuid.Nil, `{}`)
	f.makeDue(time.Second)
	f.exec(`ALTER TABLE cairn.crons ADD CONSTRAINT broken CHECK (timezone IS NULL OR last_run_date IS NULL)`)
	if _, err := f.fireDue(t.Context()); err == nil {
		t.Error("the failure was not reported")
	}
	f.wantRuns(failing, 0)
	f.wantRuns(sound, 1)
	f.exec(`ALTER TABLE cairn.crons DROP CONSTRAINT broken`)
	f.fireAll()
	f.wantRuns(failing, 1)
}

func TestALockedThreadDelaysOnlyItsOwnCron(t *testing.T) {
	f := newFixture(t)
	held, free := f.create(f.thread(), `{}`), f.create(f.thread(), `{}`)
	f.makeDue(time.Second)
	conn, err := pgx.ConnectConfig(t.Context(), f.db.ConnConfig())
	f.must(err)
	defer func() { f.must(conn.Close(t.Context())) }()
	tx, err := conn.Begin(t.Context())
	f.must(err)
	_, err = tx.Exec(t.Context(), f.db.Qualify(`SELECT FROM cairn.threads WHERE thread_id = $1 FOR UPDATE`), held.ThreadID)
	f.must(err)
	if pause, err := f.fireDue(t.Context()); err != nil || pause != lockedRetryDelay {
		t.Errorf("pause = %s, error = %v", pause, err)
	}
	f.wantRuns(held, 0)
	f.wantRuns(free, 1)
	f.must(tx.Rollback(t.Context()))
	f.fireAll()
	f.wantRuns(held, 1)
}

func TestARefusedTickIsSkipped(t *testing.T) {
	f := newFixture(t)
	rejecting, queueing := f.create(f.thread(), `{"multitask_strategy":"reject"}`), f.create(f.thread(), `{}`)
	for range 2 {
		f.makeDue(time.Second)
		f.fireAll()
	}
	f.wantRuns(rejecting, 1)
	f.wantSkip(rejecting, "is busy")
	f.wantRuns(queueing, 2)
}

func TestACronOutlivesItsGraphButNotItsAssistant(t *testing.T) {
	f := newFixture(t)
	assistant, err := f.assistants.Create(t.Context(), anyone, resources.NewAssistant{GraphID: "agent"})
	f.must(err)
	ofDefault, ofCustom := f.create(uuid.Nil, `{}`), f.create(uuid.Nil, `{"assistant_id":"`+assistant.ID.String()+`"}`)
	f.must(f.assistants.SetGraphs(t.Context(), resourcestest.Release, []resources.Graph{{ID: "other"}}))
	f.makeDue(time.Second)
	f.fireAll()
	f.wantRuns(ofDefault, 0)
	f.wantRuns(ofCustom, 0)
	if pause, err := f.fireDue(t.Context()); err != nil || pause == lockedRetryDelay {
		t.Errorf("pause = %v, %v; a tick that is left to others must not be polled for", pause, err)
	}

	f.must(f.assistants.SetGraphs(t.Context(), resourcestest.Release, []resources.Graph{{ID: "agent"}}))
	err = f.assistants.Delete(t.Context(), anyone, assistant.ID.String(), false)
	f.must(err)
	f.fireAll() // the tick is still due
	f.wantRuns(ofDefault, 1)
	if _, err := f.Get(t.Context(), anyone, ofCustom.ID); !fault.Is(err, fault.NotFound) {
		t.Errorf("the deleted assistant's cron: error = %v", err)
	}
}

func TestEndTime(t *testing.T) {
	f := newFixture(t)
	last, missed := f.create(uuid.Nil, `{}`), f.create(uuid.Nil, `{}`)
	f.exec(`UPDATE cairn.crons SET next_run_date = now() - '1h'::interval, end_time = now() + '1h'::interval WHERE cron_id = $1`, last.ID)
	f.exec(`UPDATE cairn.crons SET next_run_date = now() - '2h'::interval, end_time = now() - '1h'::interval WHERE cron_id = $1`, missed.ID)
	f.fireAll()
	f.wantRuns(last, 1)
	f.wantRuns(missed, 0)
	f.wantSkip(missed, "end_time has passed")
	for _, cron := range []Cron{last, missed} {
		cron = f.patch(cron, `{"metadata":{"a":1}}`)
		if cron.NextRunDate != nil || cron.EndTime == nil {
			t.Errorf("ended cron = %s", jsonx.Encode(cron))
		}
		cron = f.patch(cron, `{"end_time":null}`)
		if cron.NextRunDate == nil || !cron.NextRunDate.After(cron.Now) {
			t.Errorf("revived cron = %s", jsonx.Encode(cron))
		}
	}
}

func TestAPatchKeepsADueTickAndEnablingFiresNoPastOne(t *testing.T) {
	f := newFixture(t)
	edited, paused := f.create(uuid.Nil, `{}`), f.create(uuid.Nil, `{}`)
	f.makeDue(time.Second)
	f.patch(edited, `{"input":{"a":1},"enabled":true,"schedule":"@every 24h"}`)
	f.patch(paused, `{"enabled":false}`)
	f.fireAll()
	f.patch(paused, `{"enabled":true}`)
	f.fireAll()
	f.wantRuns(edited, 1)
	f.wantRuns(paused, 0)
}

func TestEveryQueryTakesTheCallersFilter(t *testing.T) {
	f := newFixture(t)
	ctx, own := t.Context(), auth.Filter{{Contains: jsonx.Object{"owner": json.RawMessage(`"ada"`)}}}
	ada := auth.SystemFor("ada", auth.Actor{}).With(auth.CronsRead, own)
	hidden := f.create(uuid.Nil, `{"metadata":{"owner":"bob"}}`)
	hers, err := f.createAs(ada, uuid.Nil, `{"metadata":{"owner":"ada"}}`)
	f.must(err)

	_, get := f.Get(ctx, ada, hidden.ID)
	_, update := f.Update(ctx, ada, hidden.ID, Request{})
	_, onThread := f.createAs(auth.System.With(auth.ThreadsRead, own), f.thread(), `{}`)
	_, ofAssistant := f.createAs(auth.System.With(auth.AssistantsRead, own), uuid.Nil, `{}`)
	for name, err := range map[string]error{"get": get, "update": update, "delete": f.Delete(ctx, ada, hidden.ID), "thread": onThread, "assistant": ofAssistant} {
		if !fault.Is(err, fault.NotFound) {
			t.Errorf("%s: error = %v, want not found", name, err)
		}
	}
	rows, err := f.Search(ctx, ada, Search{Page: listing.Page{Limit: 10}, SortBy: "created_at", SortOrder: "asc"})
	f.must(err)
	found, err := rows.Collect()
	f.must(err)
	count, err := f.Count(ctx, ada, Filter{})
	f.must(err)
	if count != 1 || len(found) != 1 || found[0].ID != hers.ID || found[0].UserID != "ada" {
		t.Errorf("count = %d, found = %v", count, found)
	}
}
