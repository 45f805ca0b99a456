package runner

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/store"
)

// withActor tells a worker whom the call under ctx works for.
func (r *Runner) withActor(ctx context.Context, args map[string]any) map[string]any {
	actor := auth.ActorOf(ctx)
	config, _ := args["config"].(jsonx.Object)
	config, added := resources.WithActor(config, actor)
	if len(added) > 0 {
		// Workers keep these headers, and the user, from what the libraries send to other servers.
		added["cairn_private"] = jsonx.Encode(strings.Join(forwarded(actor, added), ","))
		config = jsonx.Merge(config, jsonx.Object{"configurable": jsonx.Merge(jsonx.AsObject(config["configurable"]), added).JSON()})
	}
	secret, _ := args["secret_keys"].([]string)
	args["config"], args["secret_keys"] = config, slices.AppendSeq(append([]string{}, secret...), maps.Keys(added))
	args["acting_for"] = actor.Ticket()
	// A worker that used the project's own store directly would get around its division among users.
	args["served_store"] = auth.DividesStore(r.options.Guard)
	return args
}

// forwarded names the actor's headers that were added to a config.
func forwarded(actor auth.Actor, added jsonx.Object) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(actor.Headers)), func(name string) bool { return added[name] == nil })
}

// actFor is needed because a claim outlives the request that asked for it, and its context.
func (c *claimedThread) actFor(caller auth.Caller) {
	c.ctx = auth.WithActor(c.ctx, caller.Actor.On(c.thread.Metadata))
}

// storeFor is the store as the actor of a worker's request sees it.
func (r *Runner) storeFor(request workers.Request) (store.Store, error) {
	var ticket string
	_ = json.Unmarshal(request.Args, &ticket)
	caller, err := auth.Redeem(r.options.Guard, ticket)
	return caller.Store(r.options.Store), err
}
