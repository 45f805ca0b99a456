package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/store"
)

// sampleLabel stands in for a namespace, to learn what a handler puts before one.
const sampleLabel = "namespace"

// DividesStore reports whether what a graph finds in the store can depend on its user. guard is nil without auth.
func DividesStore(guard Guard) bool {
	custom, ok := guard.(*Custom)
	if !ok {
		return guard != nil
	}
	return slices.ContainsFunc([]store.Kind{store.Get, store.Put, store.Delete, store.Search, store.ListNamespaces}, func(kind store.Kind) bool {
		return customPolicy{Custom: custom}.handlerFor(Event{items, string(kind)}) != ""
	})
}

// graphStore is the store as the project's code sees it when it works for actor.
// The handlers' rewriting of namespaces applies to it, and so does the metadata that they give a put. Their refusals and filters are for clients only.
func (c *Custom) graphStore(all store.Store, actor Actor, shared [][]string) store.Store {
	if actor.User == nil || !DividesStore(c) {
		return all
	}
	return store.Rewritten(all, shared, customPolicy{Custom: c, user: actor.User}.rewrite)
}

// rewrite finds where the handlers keep the namespace of a graph's operation.
func (p customPolicy) rewrite(ctx context.Context, op store.Op) (store.Rewrite, error) {
	path := op.Path()
	if len(path) > 0 {
		placed, err := p.place(ctx, op)
		rule := store.RewriteOf(path, placed.namespace)
		rule.Metadata = placed.metadata
		return rule, err
	}
	// Many handlers leave an empty namespace alone, or fail on it. The graph would then search every user's items.
	if placed, err := p.askForPlace(ctx, op); err == nil && len(placed.namespace) > 0 {
		return store.RewriteOf(nil, placed.namespace), nil
	}
	sample := []string{sampleLabel}
	placed, err := p.place(ctx, standIn(store.Get, sample))
	if err != nil || slices.Equal(placed.namespace, sample) {
		return store.Rewrite{}, err
	}
	if rule := store.RewriteOf(sample, placed.namespace); len(rule.From) == 0 {
		return rule, nil
	}
	return store.Rewrite{}, fault.New(fault.Invalid, "namespace: this %s needs a prefix, since the store handler of auth.path does not keep a user's items under one", op.Kind)
}

// placement is what a handler makes of a graph's operation.
type placement struct {
	// namespace is the operation's Path as the handler leaves it.
	namespace []string
	// decided is false if no handler rewrote or allowed it.
	decided bool
	// metadata is for the item of a put.
	metadata json.RawMessage
}

// place asks the operation's handler. If there is none, or it refuses, those of the other actions answer.
// Otherwise a graph whose clients may only read would write where it cannot read, and where all users write.
func (p customPolicy) place(ctx context.Context, op store.Op) (placement, error) {
	path := op.Path()
	placed, err := p.askForPlace(ctx, op)
	for _, kind := range []store.Kind{store.Get, store.Search, store.Put} {
		if placed.decided || err != nil || kind == op.Kind {
			continue
		}
		placed, err = p.askForPlace(ctx, standIn(kind, path))
		if kind == store.Put && errors.Is(err, ErrHandler) {
			return placement{namespace: path}, nil // a handler that checks what is put may well fail on the empty stand-in
		}
	}
	if err != nil {
		return placement{}, err
	}
	stored := placed.namespace
	if at := slices.IndexFunc(stored, func(label string) bool { return label == "" || strings.Contains(label, ".") }); at >= 0 {
		return placement{}, fault.New(fault.Invalid, "namespace: the store handler of auth.path made the label %.80q, but a label cannot be empty or contain a period", stored[at])
	}
	if len(stored) == 0 {
		return placement{}, fmt.Errorf("%w: for the store it made a namespace empty", ErrHandler)
	}
	return placed, nil
}

func standIn(kind store.Kind, namespace []string) store.Op {
	if kind == store.Search {
		return store.Op{Kind: kind, NamespacePrefix: namespace}
	}
	return store.Op{Kind: kind, Namespace: namespace, Value: jsonx.Object{}.JSON()}
}

// askForPlace asks the operation's own handler only.
func (p customPolicy) askForPlace(ctx context.Context, op store.Op) (placed placement, err error) {
	event, path := Event{items, string(op.Kind)}, op.Path()
	handler := p.handlerFor(event)
	if handler == "" {
		return placement{namespace: path}, nil
	}
	value := valueOf(op)
	if len(path) > 0 || op.Kind == store.ListNamespaces {
		value["namespace"] = jsonx.Encode(append([]string(nil), path...))
	}
	got, err := p.authorize(ctx, handler, event, value)
	if err != nil && got.Refusal == nil {
		return placement{}, err
	}
	if err := readMembers(event, got.Value, map[string]any{"namespace": &placed.namespace}); err != nil {
		return placement{}, err
	}
	allowed := got.Refusal == nil && string(got.Result) != "false"
	placed.decided = allowed || !slices.Equal(placed.namespace, path)
	if filter, err := parseFilter(got.Result); err == nil && op.Kind == store.Put {
		// Unlike a client, a graph may choose an item's owner in its value.
		metadata := jsonx.AsObject(got.Value["metadata"])
		for key := range jsonx.AsObject(op.Value) {
			delete(metadata, key)
		}
		placed.metadata = itemMetadata(metadata, filter)
	}
	return placed, nil
}
