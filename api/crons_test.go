package api_test

import (
	"regexp"
	"slices"
	"testing"

	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const rareCron = `{"assistant_id":"agent","schedule":"@every 1000h","input":{"say":"tick"}}`

// newCron returns the path of a new cron. thread is empty for a stateless one.
func (c client) newCron(thread, changes string) string {
	c.t.Helper()
	return "/runs/crons/" + c.Post(thread+"/runs/crons", merge(rareCron, changes)).OK().Get("cron_id").Str
}

// fire makes the cron due, and waits until it has started a run or skipped the tick.
func (c client) fire(cron string) {
	c.t.Helper()
	last := func() string { return c.Get(cron).OK().Get("[last_run_date,last_skip]").Raw }
	before := last()
	c.sql(`UPDATE cairn.crons SET next_run_date = now() WHERE cron_id = $1`, idOf(cron))
	eventually(c.t, "a tick", func() bool { return last() != before })
}

func TestCronIsCreatedChangedFoundAndDeleted(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	thread := c.newThread("")
	late, soon := c.newCron("", `{"schedule":"@every 2000h","metadata":{"team":"a"}}`), c.newCron(thread, `{"metadata":{"team":"a"}}`)
	off := c.newCron("", `{"schedule":"30 9 * * 7","timezone":"Asia/Tokyo"}`)
	next := func(cron testserver.Response) string { return cron.Get("next_run_date").Time().Format("Mon 15:04 MST") }
	equal(t, "the tick in Tokyo", next(c.Get(off).Has(`{"thread_id":null,"enabled":true,"on_run_completed":"delete"}`)), "Sun 00:30 UTC")
	equal(t, "the tick in UTC", next(c.patch(off, `{"timezone":"UTC"}`).Has(`{"payload.input":{"say":"tick"}}`)), "Sun 09:30 UTC")
	c.patch(off, `{"enabled":false}`).Has(`{"next_run_date":null}`)

	late, soon, off = idOf(late), idOf(soon), idOf(off)
	for search, want := range map[string][]string{
		`{}`:                                   {off, soon, late},
		`{"limit":1,"offset":1}`:               {soon},
		`{"thread_id":"` + idOf(thread) + `"}`: {soon},
		`{"enabled":false}`:                    {off},
		`{"assistant_id":"agent","metadata":{"team":"a"}}`: {soon, late},
		`{"assistant_id":"absent"}`:                        {},
		`{"sort_by":"next_run_date","sort_order":"asc"}`:   {soon, late, off},
	} {
		equal(t, search, c.Post("/runs/crons/search", search).OK().Strings("#.cron_id"), want)
	}
	c.delete("/runs/crons/" + soon)
	c.Get("/runs/crons/" + soon).Want(404)
	c.Post("/runs/crons/count", nil).Is(`2`)
}

func TestBadCronChangesNothing(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	cron := c.newCron("", `{}`)
	before := jsonx.AsObject([]byte(c.Get(cron).Body))
	for body, detail := range map[string]string{
		`{"schedule":"0 0 30 2 *"}`:                "schedule: it would never fire",
		`{"schedule":"TZ="}`:                       "schedule: give the zone",
		`{"schedule":""}`:                          "schedule: expected five fields",
		`{"timezone":"Mars/Olympus"}`:              "timezone: expected an IANA name",
		`{"end_time":"soon"}`:                      "end_time: expected a time",
		`{"end_time":"9999-12-31T23:59:59-10:00"}`: "end_time: expected a time",
		`{"end_time":"2001-01-01T00:00:00Z"}`:      "is in the past",
		`{"durability":"always"}`:                  "durability: expected one of",
		`{"on_run_completed":"archive"}`:           "on_run_completed: expected one of",
		`{"on_completion":"keep"}`:                 "on_completion: a cron takes on_run_completed",
		`{"webhook":"not a URL"}`:                  "webhook",
		`{"checkpoint_id":"` + nobody + `"}`:       "checkpoint: a stateless run",
	} {
		c.Post("/runs/crons", merge(rareCron, body)).Refused(422, regexp.QuoteMeta(detail))
		c.patch(cron, body).Refused(422, regexp.QuoteMeta(detail))
	}
	delete(before, "now")
	c.Get(cron).Has(string(before.JSON()))
	c.Post("/runs/crons/search", nil).Has(`{"#":1}`)
}

func TestCronNeedsItsThreadAndAssistantAndGoesWithThem(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	c.Post("/threads/"+nobody+"/runs/crons", rareCron).Refused(404, "thread")
	c.Post("/runs/crons", with(rareCron, "assistant_id", "absent")).Refused(404, "absent")
	c.Post("/runs/crons", `{"assistant_id":"agent"}`).Refused(422, "^schedule: is required$")

	const often = `{"schedule":"* * * * * *"}`
	thread, assistant := c.newThread(""), c.newAssistant(`{}`)
	onThread := c.newCron(thread, often)
	c.newCron("", with(often, "assistant_id", idOf(assistant)))
	c.patch(onThread, with(`{}`, "assistant_id", idOf(assistant))).Want(422)
	c.patch(onThread, `{"on_run_completed":"delete"}`).Want(422)
	eventually(t, "a tick", func() bool { return c.Get(thread+"/runs").Get("0.metadata.cron_id").Str == idOf(onThread) })
	c.delete(thread)
	equal(t, "the crons' assistants", c.Post("/runs/crons/search", nil).Strings("#.assistant_id"), []string{idOf(assistant)})
	c.delete(assistant)
	c.Post("/runs/crons/count", nil).Is(`0`)
}

func TestCronTicks(t *testing.T) {
	t.Parallel()
	stateless := func(changes string, left []string) func(*testing.T, client) {
		return func(t *testing.T, c client) {
			cron := c.newCron("", changes)
			c.fire(cron)
			c.fire(cron)
			c.Get(cron).Has(`{"last_skip":null}`)
			eventually(t, "the runs to end", func() bool {
				return slices.Equal(c.Post("/threads/search", `{"metadata":{"cron_id":"`+idOf(cron)+`"}}`).OK().Strings("#.status"), left)
			})
		}
	}
	startDefault(t).run(map[string]func(*testing.T, client){
		"a stateless one leaves no thread":            stateless(`{}`, nil),
		"a stateless one can keep a thread each time": stateless(`{"on_run_completed":"keep"}`, []string{"idle", "idle"}),
		"they stop at the end time": func(t *testing.T, c client) {
			thread := c.newThread("")
			cron := c.newCron(thread, `{"schedule":"* * * * * *"}`)
			eventually(t, "a tick", func() bool { return c.Get(thread+"/runs").Get("#").Int() > 0 })
			c.sql(`UPDATE cairn.crons SET end_time = now() + '2s' WHERE cron_id = $1`, idOf(cron))
			eventually(t, "the end", func() bool { return c.Get(cron).Get("next_run_date").Raw == "null" })
			end := c.Get(cron).Get("end_time").Time()
			for _, tick := range c.Get(thread + "/runs?limit=1000").Get("#.metadata.cron_scheduled_at").Array() {
				if tick.Time().IsZero() || tick.Time().After(end) {
					t.Errorf("there was a tick at %s, but the end is %s", tick, end)
				}
			}
		},
	})
}

// This test is not parallel, because the log belongs to the process.
func TestSkippedTickIsShownAndLogged(t *testing.T) {
	log, c := captureLog(t), startDefault(t)
	thread := c.newThread("")
	c.Post(thread+"/runs", laterRun).OK()
	cron := c.newCron(thread, `{"multitask_strategy":"reject"}`)
	c.fire(cron)
	contains(t, c.Get(cron).Get("last_skip.reason").Str, "is busy")
	c.Get(thread + "/runs").Has(`{"#":1}`)
	log.line(t, "msg", "a cron skipped a tick")
}

func TestSchedulePreview(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	for _, tc := range []struct{ schedule, after, ticks string }{
		{"30 1 * * *", "2030-11-02T12:00:00Z", `["2030-11-03T05:30:00Z","2030-11-04T06:30:00Z"]`},
		{"@every 90m", "2030-01-01T00:10:00Z", `["2030-01-01T01:40:00Z","2030-01-01T03:10:00Z"]`},
		{"@yearly", "9999-06-01T00:00:00Z", `[]`},
	} {
		c.Post("/runs/crons/preview", map[string]any{"schedule": tc.schedule, "timezone": "America/New_York", "after": tc.after, "limit": 2}).
			Is(`{"ticks":` + tc.ticks + `}`)
	}
	c.Post("/runs/crons/preview", `{"schedule":"0 0 30 2 *"}`).Refused(422, "^schedule:")
	c.Post("/runs/crons/preview", `{"schedule":"@daily","timezone":"Mars"}`).Refused(422, "^timezone:")
}
