package crons

import (
	"time"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Adopt checks another deployment's cron as if a client had asked for it, and plans its next tick.
// Of the payload only the run's options stay.
func (c *Cron) Adopt(actor auth.Actor, now time.Time) error {
	body := jsonx.Merge(c.Payload.Only(runOptions), jsonx.Object{"assistant_id": jsonx.Encode(c.AssistantID), "schedule": jsonx.Encode(c.Schedule)})
	// A cron has no client, and its thread exists. Some servers fill these in all the same.
	delete(body, "on_disconnect")
	delete(body, "if_not_exists")
	request, err := ParseRequest(body.JSON())
	if err != nil {
		return err
	}
	if c.ThreadID != nil {
		c.OnRunCompleted = ""
	} else if c.OnRunCompleted != keepThread {
		c.OnRunCompleted = deleteThread
	}
	c.Payload = jsonx.Object{}
	c.actFor(auth.SystemFor("", actor), request)
	return c.apply(request, now)
}
