package importer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/store"
)

// Owners says who gets what has no owner at the source.
type Owners struct {
	// Key names the member of metadata that holds the owner, and Default is for what lacks that too.
	Key, Default string
	// Builtin and Custom say which kind of auth the project has. Built-in auth shows users only what they own.
	Builtin, Custom bool
	Sharing         store.Sharing
}

// assign returns the metadata with an owner, if one is known. hints is the metadata of a thread's last checkpoint.
// This error ends the import, which would otherwise store threads that no user can see.
func (o Owners) assign(metadata, hints jsonx.Object) (jsonx.Object, error) {
	metadata = jsonx.Merge(metadata)
	if !jsonx.IsNull(metadata[auth.OwnerKey]) {
		return metadata, nil
	}
	owner := o.Default
	if o.Key != "" {
		owner = cmp.Or(subject(metadata, o.Key), subject(hints, o.Key), owner)
	}
	if owner != "" {
		metadata[auth.OwnerKey] = jsonx.Encode(owner)
	} else if o.Builtin {
		return nil, errNoOwner
	}
	return metadata, nil
}

var errNoOwner = errors.New("it has no owner, so with built-in auth no user would see it: name one with --owner or --owner-key")

// subject takes a number too, as users' ids often are.
func subject(metadata jsonx.Object, key string) string {
	var id json.Number
	if json.Unmarshal(metadata[key], &id) == nil {
		return id.String()
	}
	return metadata.Text(key)
}

// namespace is where an item's owner will find it under the name that it had.
func (o Owners) namespace(it item) ([]string, error) {
	if !o.Builtin || o.Sharing.Reaches(it.Namespace) {
		return it.Namespace, nil
	}
	owner := cmp.Or(it.owner, o.Default)
	if owner == "" {
		return nil, fmt.Errorf("namespace %.200s has no owner, so with built-in auth no user would see it: name one with --owner, or list it in CAIRN_STORE_SHARED",
			jsonx.Encode(it.Namespace))
	}
	return append([]string{store.Home(owner)}, it.Namespace...), nil
}

// actor is whom a cron's runs work for.
func (o Owners) actor(userID string, metadata jsonx.Object) auth.Actor {
	actor := auth.Actor{}
	switch owner := metadata.Text(auth.OwnerKey); {
	case o.Builtin && owner != "":
		actor = auth.Named(owner)
		actor.Owner = owner
	case o.Custom && cmp.Or(userID, owner) != "":
		actor = auth.Named(cmp.Or(userID, owner))
	}
	return actor
}
