package auth

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const (
	// userIDKey is the setting by which graphs commonly choose whose data to use.
	userIDKey = "user_id"
	// actAsPermission is for a backend that starts runs for its own users.
	actAsPermission = "cairn:act-as"
)

func (a Actor) hasPermission(name string) bool {
	var permissions []any
	_ = json.Unmarshal(a.User["permissions"], &permissions)
	return slices.Contains(permissions, any(name))
}

// IsAdmin reports whether the actor is an admin, under either kind of auth.
func (a Actor) IsAdmin() bool { return a.Admin || a.Owner == "" && a.hasPermission(adminPermission) }

// CheckUserID refuses settings in which a user of built-in auth names another as user_id.
// Under custom auth that is for the handlers to decide.
func (a Actor) CheckUserID(config, context jsonx.Object) error {
	if a.Owner == "" || a.hasPermission(actAsPermission) {
		return nil
	}
	for _, named := range []struct {
		where string
		id    json.RawMessage
	}{
		{"config.configurable.user_id", jsonx.AsObject(config["configurable"])[userIDKey]},
		{"config.user_id", config[userIDKey]},
		{"context.user_id", context[userIDKey]},
		{"the header user_id", jsonx.Encode(a.Headers[userIDKey])},
	} {
		if id := cmp.Or(gjson.ParseBytes(named.id).String(), a.Owner); id != a.Owner && id != a.Identity() {
			return fault.New(fault.Forbidden, "%s: %.60q is another user; that takes an admin or the permission %s", named.where, id, actAsPermission)
		}
	}
	return nil
}
