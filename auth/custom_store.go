package auth

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/store"
)

// scanPageSize is how many items are fetched at a time to find those that a filter admits.
const scanPageSize = 500

// refreshBatchSize is how many items have their TTL restarted at a time. That reads their values.
const refreshBatchSize = 20

// handledStore authorizes each operation with the project's handlers.
type handledStore struct {
	all    store.Store
	policy customPolicy
}

// Batch implements store.Store for the HTTP routes, which ask for one operation at a time.
func (s handledStore) Batch(ctx context.Context, ops []store.Op) ([]store.Result, error) {
	if len(ops) != 1 {
		return nil, fmt.Errorf("handlers judge one operation of the store at a time, not %d", len(ops))
	}
	if err := store.Validate(ops); err != nil {
		return nil, err
	}
	op, filter, err := s.authorize(ctx, ops[0])
	if err != nil {
		return nil, err
	}
	var result store.Result
	switch {
	case filter == nil:
		result, err = s.do(ctx, op)
	case op.Kind == store.Search:
		result.Items, err = s.search(ctx, op, filter)
	case op.Kind == store.ListNamespaces:
		result.Namespaces, err = s.listNamespaces(ctx, op, filter)
	default:
		result, err = s.useItem(ctx, op, filter)
	}
	return []store.Result{withinPrefix(result, op.Path())}, err
}

func (s handledStore) do(ctx context.Context, op store.Op) (store.Result, error) {
	results, err := s.all.Batch(ctx, []store.Op{op})
	if err != nil {
		return store.Result{}, err
	}
	return results[0], nil
}

// withinPrefix drops what lies outside the prefix that a handler has set.
// A project's own store may not match whole labels: to some, al is a prefix of alice.
func withinPrefix(result store.Result, prefix []string) store.Result {
	outside := func(namespace []string) bool {
		shared := min(len(namespace), len(prefix)) // max_depth may have cut the namespace short
		return !slices.Equal(namespace[:shared], prefix[:shared])
	}
	result.Items = slices.DeleteFunc(result.Items, func(hit store.Hit) bool { return outside(hit.Namespace) })
	result.Namespaces = slices.DeleteFunc(result.Namespaces, outside)
	return result
}

func pathOf(op store.Op, end store.MatchType) []string {
	if at := slices.IndexFunc(op.MatchConditions, func(c store.MatchCondition) bool { return c.MatchType == end }); at >= 0 {
		return op.MatchConditions[at].Path
	}
	return nil
}

// valueOf is what a handler is told of an operation.
func valueOf(op store.Op) jsonx.Object {
	fields := map[string]any{"key": op.Key, "namespace": op.Namespace}
	switch op.Kind {
	case store.Get, store.Delete:
	case store.Put:
		fields["value"], fields["index"], fields["ttl"] = op.Value, op.Index, op.TTL
		// A global handler may set the owner only where the value has metadata.
		fields["metadata"] = map[string]any{}
	case store.Search:
		fields = map[string]any{"namespace": append([]string{}, op.NamespacePrefix...), "filter": op.Filter, "query": nil, "limit": op.PageSize(), "offset": op.Offset}
		if op.Query != "" {
			fields["query"] = op.Query
		}
	case store.ListNamespaces:
		fields = map[string]any{
			"namespace": pathOf(op, store.Prefix), "suffix": pathOf(op, store.Suffix), "max_depth": op.MaxDepth, "limit": op.PageSize(), "offset": op.Offset,
		}
	}
	if op.Kind == store.Get || op.Kind == store.Search {
		fields["refresh_ttl"] = op.RefreshTTL
	}
	return jsonx.AsObject(jsonx.Encode(fields))
}

// readMembers decodes members of the value that a handler left. One that it removed counts as null.
func readMembers(event Event, value jsonx.Object, targets map[string]any) error {
	for name, target := range targets {
		if !jsonx.IsNull(value[name]) && json.Unmarshal(value[name], target) != nil {
			return fmt.Errorf("%w: for %s it gave %s a wrong type", ErrHandler, event, name)
		}
	}
	return nil
}

// authorize returns the operation as the handler left it. The store validates it again.
func (s handledStore) authorize(ctx context.Context, asked store.Op) (store.Op, Filter, error) {
	event, value := Event{items, string(asked.Kind)}, valueOf(asked)
	filter, err := s.policy.decide(ctx, event, value)
	if err != nil {
		return asked, nil, err
	}
	op := store.Op{Kind: asked.Kind, IfMatch: asked.IfMatch, IfNoneMatch: asked.IfNoneMatch, DeferValues: asked.DeferValues}
	if op.Kind == store.Put && s.isBuiltIn() {
		op.Metadata = itemMetadata(jsonx.AsObject(value["metadata"]), filter)
	}
	var prefix, suffix []string
	err = readMembers(event, value, map[store.Kind]map[string]any{
		store.Get:    {"namespace": &op.Namespace, "key": &op.Key, "refresh_ttl": &op.RefreshTTL},
		store.Put:    {"namespace": &op.Namespace, "key": &op.Key, "value": &op.Value, "index": &op.Index, "ttl": &op.TTL},
		store.Delete: {"namespace": &op.Namespace, "key": &op.Key},
		store.Search: {
			"namespace": &op.NamespacePrefix, "filter": &op.Filter, "query": &op.Query, "limit": &op.Limit, "offset": &op.Offset, "refresh_ttl": &op.RefreshTTL,
		},
		store.ListNamespaces: {"namespace": &prefix, "suffix": &suffix, "max_depth": &op.MaxDepth, "limit": &op.Limit, "offset": &op.Offset},
	}[op.Kind])
	for _, condition := range []store.MatchCondition{{MatchType: store.Prefix, Path: prefix}, {MatchType: store.Suffix, Path: suffix}} {
		if len(condition.Path) > 0 {
			op.MatchConditions = append(op.MatchConditions, condition)
		}
	}
	return op, filter, err
}

// itemMetadata returns the members of the metadata that a handler gave a put, or nil. It keeps only those
// that the handler's filter names, because they are stored unencrypted and have no other use.
func itemMetadata(metadata jsonx.Object, filter Filter) json.RawMessage {
	maps.DeleteFunc(metadata, func(key string, _ json.RawMessage) bool {
		return !slices.ContainsFunc(filter, func(term Term) bool { return term.Contains[key] != nil })
	})
	if len(metadata) == 0 {
		return nil
	}
	return jsonx.ForIndex(metadata.JSON())
}

// admitsItem judges by the value, the metadata, and the real namespace and key. A client writes the value, so it overrides none of the others.
func (f Filter) admitsItem(item store.Item) bool {
	name := jsonx.Object{"namespace": jsonx.Encode(item.Namespace), "key": jsonx.Encode(item.Key)}
	return f.Admits(jsonx.Merge(jsonx.AsObject(item.Value), jsonx.AsObject(item.Metadata), name))
}

func (s handledStore) useItem(ctx context.Context, op store.Op, filter Filter) (store.Result, error) {
	if op.Kind == store.Put && !filter.admitsItem(store.Item{Namespace: op.Namespace, Key: op.Key, Value: op.Value, Metadata: op.Metadata}) {
		return store.Result{}, Forbidden("value: the item would not match the filter that the server's auth handler sets for you; its value, or the metadata that the handler gives the put, must have the filter's members")
	}
	for {
		// This read must not refresh the TTL, since the item may be another user's.
		present, err := s.do(ctx, store.Op{Kind: store.Get, Namespace: op.Namespace, Key: op.Key, RefreshTTL: new(false)})
		admitted := present.Item != nil && filter.admitsItem(*present.Item)
		switch {
		case err != nil:
			return store.Result{}, err
		case op.Kind == store.Put && present.Item != nil && !admitted:
			return store.Result{}, Forbidden("key: it is taken by an item that you may not change")
		case op.Kind != store.Put && !admitted:
			return store.Result{}, nil
		case present.Item == nil && slices.Contains(op.IfMatch, "*") && s.isBuiltIn():
			return store.Result{}, fault.New(fault.Precondition, "If-Match: item %q does not exist", op.Key)
		}
		pinned, isPinned := s.pinnedTo(present.Item, op)
		result, err := s.do(ctx, pinned)
		if isPinned && fault.Is(err, fault.Precondition) {
			continue // the item changed after it was checked, and may be another user's now
		}
		if result.Item != nil && !filter.admitsItem(*result.Item) {
			result.Item = nil
		}
		return result, err
	}
}

// isBuiltIn is false for a project's own store, which keeps neither ETags nor metadata.
func (s handledStore) isBuiltIn() bool {
	_, lacks := s.all.(interface{ LacksETags() })
	return !lacks
}

// pinnedTo makes a write hold only while the item is as it was checked. checked is nil if there was none.
// A client's own condition is left alone if it cannot hold for any later item.
func (s handledStore) pinnedTo(checked *store.Item, op store.Op) (pinned store.Op, isPinned bool) {
	switch {
	case op.Kind == store.Get || op.IfNoneMatch != "" || !s.isBuiltIn():
	case checked == nil && op.IfMatch == nil:
		op.IfNoneMatch, isPinned = "*", true
	case checked != nil && (op.IfMatch == nil || slices.Contains(op.IfMatch, "*") || slices.Contains(op.IfMatch, checked.ETag)):
		op.IfMatch, isPinned = []string{checked.ETag}, true
	}
	return op, isPinned
}

// scan gives visit the items of a search that the filter admits, until it returns false.
func (s handledStore) scan(ctx context.Context, search store.Op, filter Filter, visit func(store.Hit) bool) error {
	search.RefreshTTL, search.Limit = new(false), new(scanPageSize)
	// The store checks what it can of the filter, so that the scan passes over little.
	if required := filter.requiredStrings(); s.isBuiltIn() {
		search.Having = required
	} else if len(required) > 0 {
		search.Filter = jsonx.Merge(required, jsonx.AsObject(search.Filter)).JSON()
	}
	for search.Offset = 0; ; search.Offset += scanPageSize {
		page, err := s.do(ctx, search)
		if err != nil {
			return err
		}
		for hit, err := range store.WithValues(ctx, page.Items) {
			if err != nil || filter.admitsItem(hit.Item) && !visit(hit.Unloaded(filter.admitsItem)) {
				return err
			}
		}
		if len(page.Items) < scanPageSize {
			return nil
		}
	}
}

// requiredStrings returns members that every item which the filter admits has in its value or its metadata.
func (f Filter) requiredStrings() jsonx.Object {
	if len(f) != 1 {
		return nil
	}
	members := jsonx.Object{}
	for key, value := range f[0].Contains {
		if key != "namespace" && key != "key" && value[0] == '"' {
			members[key] = value
		}
	}
	return members
}

func (s handledStore) search(ctx context.Context, op store.Op, filter Filter) (hits []store.Hit, err error) {
	if op.PageSize() == 0 {
		return nil, nil
	}
	skip := op.Offset
	var refreshes []store.Op
	err = s.scan(ctx, op, filter, func(hit store.Hit) bool {
		if skip--; skip < 0 {
			hits = append(hits, hit)
			refreshes = append(refreshes, store.Op{Kind: store.Get, Namespace: hit.Namespace, Key: hit.Key, RefreshTTL: op.RefreshTTL})
		}
		return len(hits) < op.PageSize()
	})
	if err != nil || op.RefreshTTL != nil && !*op.RefreshTTL {
		return hits, err
	}
	for some := range slices.Chunk(refreshes, refreshBatchSize) {
		if _, err := s.all.Batch(ctx, some); err != nil {
			return nil, err
		}
	}
	return hits, nil
}

// listNamespaces lists those that hold an item which the filter admits.
func (s handledStore) listNamespaces(ctx context.Context, op store.Op, filter Filter) (found [][]string, err error) {
	seen := map[string]bool{}
	err = s.scan(ctx, store.Op{Kind: store.Search, NamespacePrefix: op.FixedPrefix(), DeferValues: true}, filter, func(hit store.Hit) bool {
		if name := string(jsonx.Encode(hit.Namespace)); !seen[name] {
			seen[name], found = true, append(found, hit.Namespace)
		}
		return true
	})
	return op.Listed(found), err
}
