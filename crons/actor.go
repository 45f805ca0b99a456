package crons

import (
	"encoding/json"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// actorKey is where the payload keeps whom the cron's runs work for. No request can set it, and no reply shows it.
const actorKey = "actor"

// actFor makes the runs those of whoever last said what they do, so that nobody borrows another's rights.
// An admin's edit leaves them the owner's.
func (c *Cron) actFor(caller auth.Caller, request Request) {
	if isNew := c.CreatedAt.IsZero(); !isNew && (len(request.options) == 0 || caller.Actor.Admin) {
		return
	}
	if delete(c.Payload, actorKey); caller.Actor.User != nil || len(caller.Actor.Headers) > 0 {
		c.Payload[actorKey] = jsonx.Encode(caller.Actor)
	}
}

// caller has the filter that a custom handler gave for the cron's thread when the cron was made.
// Under built-in auth, an admin may since have handed the cron or its thread to another owner.
func (c Cron) caller() auth.Caller {
	var actor auth.Actor
	_ = json.Unmarshal(c.Payload[actorKey], &actor)
	identity := c.UserID
	if actor.Owner != "" {
		if owner := c.Metadata.Text(auth.OwnerKey); owner != "" && owner != actor.Owner {
			identity, actor = owner, auth.Named(owner)
			actor.Owner = owner
		}
		actor.Threads = auth.Filter{{Contains: jsonx.Object{auth.OwnerKey: jsonx.Encode(actor.Owner)}}}
	}
	return auth.SystemFor(identity, actor).With(auth.ThreadsRead, actor.Threads)
}

// RunAfter is what the cron's runs would be after a patch, and whether that names any option of theirs.
func (c Cron) RunAfter(body json.RawMessage) (run resources.RunRequest, changed bool, err error) {
	patch, err := c.ParsePatch(body)
	if err != nil {
		return run, false, err
	}
	c.Metadata, c.Payload = jsonx.Merge(c.Metadata, patch.Metadata), jsonx.Merge(c.Payload, patch.options)
	run, err = c.runRequest()
	return run, len(patch.options) > 0, err
}
