package crons

import (
	"time"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Adopt validates a cron that is imported from another deployment as if a client had requested it,
// and plans its next tick. It keeps only the run options of the payload.
func (c *Cron) Adopt(actor auth.Actor, now time.Time) error {
	body := jsonx.Merge(c.Payload.Only(runOptions), jsonx.Object{"assistant_id": jsonx.Encode(c.AssistantID), "schedule": jsonx.Encode(c.Schedule)})
	// These do not apply: a cron has no client, and its thread exists. Some servers
	// fill them in anyway.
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
