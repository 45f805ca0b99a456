package crons

import (
	"cmp"
	"encoding/json"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// actorKey is the member of the payload that holds the user whom the cron's runs act for. No
// request can set it, and no reply shows it.
const actorKey = "actor"

// actFor makes the cron's runs act for whoever last changed their options, so that nobody can
// borrow another user's rights. After an admin's edit they still act for the owner.
func (c *Cron) actFor(caller auth.Caller, request Request) {
	if isNew := c.CreatedAt.IsZero(); !isNew && (len(request.options) == 0 || caller.Actor.Admin) {
		return
	}
	actor := caller.Actor
	actor.Encryption = cmp.Or(actor.Encryption, c.actor().Encryption)
	delete(c.Payload, actorKey)
	if actor.User != nil || len(actor.Headers) > 0 || actor.Encryption != "" {
		c.Payload[actorKey] = jsonx.Encode(actor)
	}
}

func (c Cron) actor() (actor auth.Actor) {
	_ = json.Unmarshal(c.Payload[actorKey], &actor)
	return actor
}

// caller returns the caller that creates the cron's runs. Under custom auth it has
// the filter that the handler gave for the cron's thread when the cron was made.
// Under built-in auth it follows the cron's current owner, because an admin may since
// have given the cron or its thread to someone else.
func (c Cron) caller() auth.Caller {
	identity, actor := c.UserID, c.actor()
	if actor.Owner != "" {
		if owner := c.Metadata.Text(auth.OwnerKey); owner != "" && owner != actor.Owner {
			identity, actor = owner, auth.Named(owner)
			actor.Owner, actor.Encryption = owner, c.actor().Encryption
		}
		actor.Threads = auth.Filter{{Contains: jsonx.Object{auth.OwnerKey: jsonx.Encode(actor.Owner)}}}
	}
	return auth.SystemFor(identity, actor).With(auth.ThreadsRead, actor.Threads)
}

// RunAfter returns the run request that the cron would make after a patch, and whether the patch
// sets any run option.
func (c Cron) RunAfter(body json.RawMessage) (run resources.RunRequest, changed bool, err error) {
	patch, err := c.ParsePatch(body)
	if err != nil {
		return run, false, err
	}
	c.Metadata, c.Payload = jsonx.Merge(c.Metadata, patch.Metadata), jsonx.Merge(c.Payload, patch.options)
	run, err = c.runRequest()
	return run, len(patch.options) > 0, err
}
