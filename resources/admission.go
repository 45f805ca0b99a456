package resources

import (
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// IsDefault takes an assistant's id or a graph's, and reports whether it is that of a graph's default assistant.
func (a *Assistants) IsDefault(id string) bool {
	resolved, err := a.Resolve(id)
	return err == nil && slices.ContainsFunc(a.DeployedGraphs(), func(graph string) bool { return DefaultAssistantID(graph) == resolved })
}

// CallerOr is the run's own caller, if it has one.
func (n NewRun) CallerOr(caller auth.Caller) auth.Caller {
	if n.Caller != nil {
		return *n.Caller
	}
	return caller
}

// checkUserID also looks at an assistant that the user may have made. Only admins change a default one.
func (n NewRun) checkUserID(actor auth.Actor, assistant Assistant) error {
	if err := actor.CheckUserID(n.Config, n.Context); err != nil || assistant.ID == DefaultAssistantID(assistant.GraphID) {
		return err
	}
	if err := actor.CheckUserID(assistant.Config, assistant.Context); err != nil {
		return fault.New(fault.Forbidden, "assistant %s: %w", assistant.ID, err)
	}
	return nil
}

func idOrNew(id uuid.UUID) uuid.UUID {
	if id == uuid.Nil {
		return uuid.Must(uuid.NewV7())
	}
	return id
}

// WithActor returns the config with what the graph learns of its actor, and the keys of that.
// A forwarded header cannot stand in for a key of the server's.
func WithActor(config jsonx.Object, actor auth.Actor) (jsonx.Object, jsonx.Object) {
	headers := jsonx.Object{}
	for name, value := range actor.Headers {
		headers[name] = jsonx.Encode(value)
	}
	added := jsonx.Merge(withoutReserved(headers), actor.Configurable())
	if len(added) == 0 {
		return config, nil
	}
	return jsonx.Merge(config, jsonx.Object{"configurable": jsonx.Merge(jsonx.AsObject(config["configurable"]), added).JSON()}), added
}

// shown leaves out the actor's credentials.
func (k Kwargs) shown() Kwargs {
	k.Config, _ = WithActor(k.Config, k.Actor.Public())
	k.Actor = auth.Actor{}
	return k
}
