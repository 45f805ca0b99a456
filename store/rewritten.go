package store

import (
	"context"
	"encoding/json"
	"math"
	"slices"
)

// Rewrite says that the namespaces which begin with From are stored with To in its place.
// The zero Rewrite changes nothing.
type Rewrite struct {
	From, To []string
	// Metadata is for the item of a put.
	Metadata json.RawMessage
}

// RewriteOf infers the rule that turns namespace into stored. If labels were only put
// in front, the rule applies to every namespace, except that one which already begins
// with those labels is left as it is.
func RewriteOf(namespace, stored []string) Rewrite {
	added := len(stored) - len(namespace)
	switch {
	case added <= 0 || !slices.Equal(stored[added:], namespace):
		return Rewrite{From: namespace, To: stored}
	case hasPrefix(namespace, stored[:added]):
		return Rewrite{From: namespace, To: namespace}
	default:
		return Rewrite{To: stored[:added]}
	}
}

func (r Rewrite) stored(namespace []string) []string {
	return slices.Concat(r.To, namespace[len(r.From):])
}

// Path is the namespace of an item, or the fixed labels at the start of all that a search or a listing finds.
func (op Op) Path() []string {
	switch op.Kind {
	case Search:
		return op.NamespacePrefix
	case ListNamespaces:
		return op.FixedPrefix()
	default:
		return op.Namespace
	}
}

// Rewritten returns a view of a store in which rewrite says where the Path of each op is stored.
// Results carry the names under which the view finds them. Namespaces under the shared prefixes are
// never rewritten, and searches and listings merge them with the rest.
func Rewritten(all Store, shared [][]string, rewrite func(context.Context, Op) (Rewrite, error)) Store {
	view := rewritten{all: all, rewrite: rewrite}
	for _, prefix := range slices.SortedFunc(slices.Values(shared), slices.Compare) {
		if !hasAnyPrefix(prefix, view.shared) {
			view.shared = append(view.shared, prefix)
		}
	}
	return view
}

type rewritten struct {
	all Store
	// No prefix of shared lies under another.
	shared  [][]string
	rewrite func(context.Context, Op) (Rewrite, error)
}

// part is an op for the wrapped store, with the rule that produced it.
type part struct {
	Op
	rule Rewrite
}

// Batch implements Store with a single batch of the wrapped store.
func (v rewritten) Batch(ctx context.Context, ops []Op) ([]Result, error) {
	// Validate before rewriting, which could make an empty or reserved namespace pass.
	if err := Validate(ops); err != nil {
		return nil, err
	}
	var stored []Op
	parts := make([][]part, len(ops))
	for i, op := range ops {
		var err error
		if parts[i], err = v.split(ctx, op); err != nil {
			return nil, err
		}
		for _, p := range parts[i] {
			stored = append(stored, p.Op)
		}
	}
	answers, err := v.all.Batch(ctx, stored)
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(ops))
	for i, op := range ops {
		results[i], answers = v.join(op, parts[i], answers), answers[len(parts[i]):]
	}
	return results, nil
}

// split returns a part for each place that op reaches.
func (v rewritten) split(ctx context.Context, op Op) ([]part, error) {
	path := op.Path()
	if hasAnyPrefix(path, v.shared) {
		return []part{{Op: op}}, nil
	}
	rule, err := v.rewrite(ctx, op)
	op.Metadata = rule.Metadata
	if err != nil || slices.Equal(rule.From, rule.To) {
		return []part{{Op: op}}, err
	}
	if op.Kind != Search && op.Kind != ListNamespaces {
		op.Namespace = rule.stored(path)
		return []part{{op, rule}}, nil
	}
	home := rule.stored(path)
	parts := []part{{op.within(home), rule}}
	for _, shared := range v.shared {
		if hasPrefix(shared, path) && !hasPrefix(shared, home) {
			parts = append(parts, part{Op: op.within(shared)})
		}
	}
	if op.Kind == Search && len(parts) > 1 {
		// The whole page may come from any one part, so each part reads up to the end of the page.
		for i := range parts {
			parts[i].Offset, parts[i].Limit = 0, new(op.Offset+min(op.PageSize(), math.MaxInt-op.Offset))
		}
	}
	return parts, nil
}

// within returns the same search under another prefix, or for a listing, one of everything under
// prefix. A listing's conditions, depth and page refer to the names in the view, so join applies
// them afterwards.
func (op Op) within(prefix []string) Op {
	if op.Kind == Search {
		op.NamespacePrefix = prefix
		return op
	}
	return Op{Kind: ListNamespaces, MatchConditions: []MatchCondition{{Prefix, prefix}}, Limit: new(math.MaxInt32)}
}

// shown is the name in the view of a namespace that p found.
func (v rewritten) shown(p part, stored []string) (shown []string, visible bool) {
	// Check the prefix again. A project's own store may not match whole labels, and take al for a
	// prefix of alice. And in a listing, a user named * would match every label.
	if !hasPrefix(stored, p.rule.To) || p.Kind == Search && !hasPrefix(stored, p.NamespacePrefix) {
		return nil, false
	}
	shown = slices.Concat(p.rule.From, stored[len(p.rule.To):])
	// In these cases the shortened name would not find the item again, but the stored name does.
	if len(p.rule.From) == 0 && (len(shown) == 0 || hasPrefix(shown, p.rule.To) || hasAnyPrefix(shown, v.shared)) {
		return stored, true
	}
	return shown, true
}

func (v rewritten) join(op Op, parts []part, answers []Result) Result {
	joined := Result{Item: answers[0].Item, ETag: answers[0].ETag}
	if joined.Item != nil {
		joined.Item.Namespace = op.Namespace
	}
	for i, p := range parts {
		for _, hit := range answers[i].Items {
			if shown, visible := v.shown(p, hit.Namespace); visible {
				hit.Namespace = shown
				joined.Items = append(joined.Items, hit)
			}
		}
		for _, namespace := range answers[i].Namespaces {
			// max_depth may have cut a namespace shorter than the prefix that found it.
			path := p.Path()
			if shown, visible := v.shown(p, namespace); visible && hasPrefix(namespace, path[:min(len(path), len(namespace))]) {
				joined.Namespaces = append(joined.Namespaces, shown)
			}
		}
	}
	if len(parts) > 1 {
		slices.SortStableFunc(joined.Items, compareHits)
		joined.Items = pageOf(joined.Items, op)
	}
	if rule := parts[0].rule; !slices.Equal(rule.From, rule.To) {
		joined.Namespaces = op.Listed(joined.Namespaces)
	}
	return joined
}
