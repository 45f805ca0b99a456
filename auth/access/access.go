// Package access has the rules on what a caller may do: which events each request raises, what the
// project's handlers see of it, and how their edits and filters apply.
//
// Each rule takes an authenticated caller, who sees nothing yet, and a decoded request. It applies the
// handlers' edits to the request, and returns the caller with the filters to carry it out with.
// A caller who is not restricted raises no events, and comes back unchanged.
//
// The rules are not in package auth because they need the types of resources and crons, which import it.
package access

import (
	"context"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// Rules has the rules that look something up. The others are plain functions.
type Rules struct {
	Assistants *resources.Assistants
	Threads    *resources.Threads
	Runs       *resources.Runs
	Crons      *crons.Crons
	// WatchThread starts to watch a thread. Each call of next returns a context that ends at its next change.
	WatchThread func(id uuid.UUID) (next func() context.Context, stop func())
}

// Target names the resources that a request is about. A zero field names nothing.
// Handlers get each id in its canonical spelling, so that one which compares ids cannot be bypassed.
type Target struct {
	Thread, Run, Cron uuid.UUID
}

func (t Target) ids() jsonx.Object {
	ids := jsonx.Object{}
	for name, id := range map[string]uuid.UUID{"thread_id": t.Thread, "run_id": t.Run, "cron_id": t.Cron} {
		if id != uuid.Nil {
			ids[name] = jsonx.Encode(id)
		}
	}
	return ids
}

// Require raises events whose values have only the target's ids.
// If several are about the same kind of resource, all of their filters apply.
func Require(ctx context.Context, caller auth.Caller, target Target, events ...auth.Event) (auth.Caller, error) {
	return require(ctx, caller, target.ids(), events...)
}

func require(ctx context.Context, caller auth.Caller, ids jsonx.Object, events ...auth.Event) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	filters := map[string]auth.Filter{}
	for _, event := range events {
		got, err := raise(ctx, caller, event, ids, jsonx.Object{})
		if err != nil {
			return auth.Caller{}, err
		}
		filters[event.Resource] = filters[event.Resource].And(got.filter)
		caller = caller.With(event, filters[event.Resource])
	}
	return caller, nil
}

// Search raises the search event of assistants, threads or crons, for a search or a count.
func Search[T any](ctx context.Context, caller auth.Caller, event auth.Event, search *Body[T]) (auth.Caller, error) {
	return raiseForBody(ctx, caller, event, nil, search)
}

// raiseForBody raises an event whose value is taken from a body, and applies the edits to that.
func raiseForBody[T any](ctx context.Context, caller auth.Caller, event auth.Event, ids jsonx.Object, body *Body[T]) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	got, err := raise(ctx, caller, event, ids, event.ValueIn(body.members()))
	if err == nil {
		err = body.edit(got.edits)
	}
	if err != nil {
		return auth.Caller{}, err
	}
	return caller.With(event, got.filter), nil
}

// verdict is what the caller's policy decided about an event.
type verdict struct {
	filter auth.Filter
	// edits has the members of the event's value that the policy changed.
	edits jsonx.Object
}

// authorize puts one event to the caller's policy. A handler that changes one of the fixed members fails the request.
func authorize(ctx context.Context, caller auth.Caller, event auth.Event, value jsonx.Object, fixed ...string) (verdict, error) {
	edited := maps.Clone(value)
	filter, err := caller.Authorize(ctx, event, edited)
	if err != nil {
		return verdict{}, err
	}
	edits := jsonx.Changes(value, edited)
	for _, member := range fixed {
		if _, changed := edits[member]; changed {
			return verdict{}, auth.RefusedEdit(event, member)
		}
	}
	return verdict{filter, edits}, nil
}

// raise is authorize with two more rules. It adds ids to value as fixed members. And if an event about
// an existing resource gets no filter of its own, it takes the filter of a read: without that, a project
// that guards only reads would let anybody update, delete and search everything.
func raise(ctx context.Context, caller auth.Caller, event auth.Event, ids, value jsonx.Object) (verdict, error) {
	maps.Copy(value, ids)
	fixed := slices.Collect(maps.Keys(ids))
	if event == auth.ThreadsDelete {
		fixed = append(fixed, "thread_id") // A prune has its thread in value, and not in ids.
	}
	got, err := authorize(ctx, caller, event, value, fixed...)
	if err != nil || got.filter != nil || event == event.Read() || event.Action == "create" {
		return got, err
	}
	got.filter, err = readFilter(ctx, caller, event.Read(), value.Only([]string{event.IDKey()}))
	if got.filter != nil && event == auth.AssistantsSearch {
		got.filter = append(got.filter, auth.DefaultAssistants...) // Anybody may run them.
	}
	return got, err
}

// readFilter raises a read that the caller did not ask for. If that is refused, the filter admits nothing.
func readFilter(ctx context.Context, caller auth.Caller, read auth.Event, ids jsonx.Object) (auth.Filter, error) {
	got, err := authorize(ctx, caller, read, ids)
	if auth.IsDenial(err) {
		return auth.Filter{}, nil
	}
	return got.filter, err
}

func idOrNull(id uuid.UUID) []byte {
	if id == uuid.Nil {
		return nil
	}
	return jsonx.Encode(id)
}
