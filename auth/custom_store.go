package auth

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/store"
)

// scanPage is how many items are fetched at a time to find those that a filter admits.
const scanPage = 500

// handledStore puts each operation to the project's handlers.
type handledStore struct {
	all      store.Store
	handlers handlers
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
	return []store.Result{result}, err
}

func (s handledStore) do(ctx context.Context, op store.Op) (store.Result, error) {
	results, err := s.all.Batch(ctx, []store.Op{op})
	if err != nil {
		return store.Result{}, err
	}
	return results[0], nil
}

func pathOf(op store.Op, end store.MatchType) []string {
	if at := slices.IndexFunc(op.MatchConditions, func(c store.MatchCondition) bool { return c.MatchType == end }); at >= 0 {
		return op.MatchConditions[at].Path
	}
	return nil
}

// authorize returns the operation with the namespace that the handler left. The store validates it again.
func (s handledStore) authorize(ctx context.Context, op store.Op) (store.Op, Filter, error) {
	fields := map[string]any{"key": op.Key, "namespace": op.Namespace}
	switch op.Kind {
	case store.Get, store.Delete:
	case store.Put:
		fields["value"], fields["index"] = op.Value, op.Index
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
	event, value := Event{items, string(op.Kind)}, jsonx.AsObject(jsonx.Encode(fields))
	filter, err := s.handlers.decide(ctx, event, value)
	if err != nil {
		return op, nil, err
	}
	var namespace []string
	if json.Unmarshal(value["namespace"], &namespace) != nil {
		return op, nil, fmt.Errorf("%w: for %s it made namespace something other than a list of strings", errHandler, event)
	}
	switch op.Kind {
	case store.Get, store.Put, store.Delete:
		op.Namespace = namespace
	case store.Search:
		op.NamespacePrefix = namespace
	case store.ListNamespaces:
		op.MatchConditions = slices.DeleteFunc([]store.MatchCondition{
			{MatchType: store.Prefix, Path: namespace}, {MatchType: store.Suffix, Path: pathOf(op, store.Suffix)},
		}, func(c store.MatchCondition) bool { return len(c.Path) == 0 })
	}
	return op, filter, nil
}

// admitsItem judges by the value, and by the real namespace and key, which a value cannot feign.
func (f Filter) admitsItem(item store.Item) bool {
	return f.admits(jsonx.Merge(jsonx.AsObject(item.Value), jsonx.Object{"namespace": jsonx.Encode(item.Namespace), "key": jsonx.Encode(item.Key)}))
}

func (s handledStore) useItem(ctx context.Context, op store.Op, filter Filter) (store.Result, error) {
	if op.Kind == store.Put && !filter.admitsItem(store.Item{Namespace: op.Namespace, Key: op.Key, Value: op.Value}) {
		return store.Result{}, Forbidden("value: the item would not match the filter that the server's auth handler sets for you")
	}
	// A look at somebody else's item must not prolong its life.
	present, err := s.do(ctx, store.Op{Kind: store.Get, Namespace: op.Namespace, Key: op.Key, RefreshTTL: new(false)})
	switch {
	case err != nil:
		return store.Result{}, err
	case present.Item != nil && filter.admitsItem(*present.Item), present.Item == nil && op.Kind == store.Put:
		result, err := s.do(ctx, op)
		if result.Item != nil && !filter.admitsItem(*result.Item) {
			result.Item = nil
		}
		return result, err
	case op.Kind == store.Put:
		return store.Result{}, Forbidden("key: it is taken by an item that you may not change")
	default:
		return store.Result{}, nil
	}
}

// scan gives visit the items of a search that the filter admits, until it returns false.
func (s handledStore) scan(ctx context.Context, search store.Op, filter Filter, visit func(store.Hit) bool) error {
	search.Filter, search.RefreshTTL, search.Limit = narrowed(search.Filter, filter), new(false), new(scanPage)
	for search.Offset = 0; ; search.Offset += scanPage {
		page, err := s.do(ctx, search)
		for _, hit := range page.Items {
			if filter.admitsItem(hit.Item) && !visit(hit) {
				return nil
			}
		}
		if err != nil || len(page.Items) < scanPage {
			return err
		}
	}
}

// narrowed hands the store what it can check of a filter, so that a scan passes over little.
func narrowed(asked json.RawMessage, filter Filter) json.RawMessage {
	if len(filter) != 1 {
		return asked
	}
	members := jsonx.Object{}
	for key, value := range filter[0].Contains {
		if key != "namespace" && key != "key" && value[0] == '"' {
			members[key] = value
		}
	}
	return jsonx.Merge(members, jsonx.AsObject(asked)).JSON()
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
	if err == nil && len(hits) > 0 && (op.RefreshTTL == nil || *op.RefreshTTL) {
		_, err = s.all.Batch(ctx, refreshes)
	}
	return hits, err
}

// listNamespaces lists those that hold an item which the filter admits.
func (s handledStore) listNamespaces(ctx context.Context, op store.Op, filter Filter) (found [][]string, err error) {
	seen := map[string]bool{}
	err = s.scan(ctx, store.Op{Kind: store.Search, NamespacePrefix: op.FixedPrefix()}, filter, func(hit store.Hit) bool {
		if name := string(jsonx.Encode(hit.Namespace)); !seen[name] {
			seen[name], found = true, append(found, hit.Namespace)
		}
		return true
	})
	return op.Listed(found), err
}
