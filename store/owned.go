package store

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/fault"
)

// Sharing lists the prefixes of namespaces that all owners have in common.
type Sharing struct {
	Writable, ReadOnly [][]string
}

// homeEscapes makes an owner's name a single label, and keeps different names different.
var homeEscapes = strings.NewReplacer("%", "%25", ".", "%2E")

const homePrefix = "~"

// Home returns the label that is put before all of an owner's namespaces.
func Home(owner string) string { return homePrefix + homeEscapes.Replace(owner) }

// Reaches reports whether any owner can see a stored namespace, which is so if it is shared or
// begins with a Home label.
func (s Sharing) Reaches(namespace []string) bool {
	return len(namespace) > 1 && strings.HasPrefix(namespace[0], homePrefix) || hasAnyPrefix(namespace, s.Writable) || hasAnyPrefix(namespace, s.ReadOnly)
}

// OwnedBy returns one owner's view of a store. The owner's namespaces are stored under their Home
// label, which the view hides, so two owners can use the same names.
func OwnedBy(all Store, owner string, sharing Sharing) Store {
	prefixes := slices.SortedFunc(slices.Values(slices.Concat(sharing.Writable, sharing.ReadOnly)), slices.Compare)
	view := owned{all: all, home: Home(owner), readOnly: sharing.ReadOnly}
	for _, prefix := range prefixes {
		if !hasAnyPrefix(prefix, view.shared) {
			view.shared = append(view.shared, prefix)
		}
	}
	return view
}

type owned struct {
	all  Store
	home string
	// No prefix of shared lies under another.
	shared, readOnly [][]string
}

func hasPrefix(namespace, prefix []string) bool {
	return len(namespace) >= len(prefix) && slices.Equal(namespace[:len(prefix)], prefix)
}

func hasAnyPrefix(namespace []string, prefixes [][]string) bool {
	return slices.ContainsFunc(prefixes, func(prefix []string) bool { return hasPrefix(namespace, prefix) })
}

func (o owned) stored(namespace []string) []string {
	if hasAnyPrefix(namespace, o.shared) {
		return namespace
	}
	return append([]string{o.home}, namespace...)
}

// shown returns the name of a stored namespace in the view, and whether the owner may see it. It
// checks the prefix again because a project's own store may not match whole labels: some take ~al
// for a prefix of ~alice.
func (o owned) shown(namespace []string) (shown []string, visible bool) {
	if hasPrefix(namespace, []string{o.home}) {
		return namespace[1:], true
	}
	// A namespace that max_depth has cut short may lie above a shared one.
	return namespace, slices.ContainsFunc(o.shared, func(shared []string) bool { return hasPrefix(namespace, shared) || hasPrefix(shared, namespace) })
}

// Batch implements Store with a single batch of the wrapped store.
func (o owned) Batch(ctx context.Context, ops []Op) ([]Result, error) {
	// Validate before the home label is added, which would make an empty or reserved
	// namespace pass.
	if err := Validate(ops); err != nil {
		return nil, err
	}
	var stored []Op
	counts := make([]int, len(ops))
	for i, op := range ops {
		if op.Writes() && hasAnyPrefix(op.Namespace, o.readOnly) {
			return nil, fault.New(fault.Forbidden, "namespace: %.80q is shared for reading, and only an admin may write there", strings.Join(op.Namespace, "."))
		}
		parts := o.split(op)
		stored = append(stored, parts...)
		counts[i] = len(parts)
	}
	answers, err := o.all.Batch(ctx, stored)
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(ops))
	for i, op := range ops {
		results[i], answers = o.join(op, answers[:counts[i]]), answers[counts[i]:]
	}
	return results, nil
}

// split returns an op for each place that op reaches: the owner's home and the shared namespaces.
func (o owned) split(op Op) []Op {
	if op.Kind != Search && op.Kind != ListNamespaces {
		op.Namespace = o.stored(op.Namespace)
		return []Op{op}
	}
	prefix := op.NamespacePrefix
	if op.Kind == ListNamespaces {
		prefix = op.FixedPrefix()
	}
	if hasAnyPrefix(prefix, o.shared) {
		return []Op{op}
	}
	parts := []Op{o.atHome(op)}
	for _, shared := range o.shared {
		if !hasPrefix(shared, prefix) {
			continue
		}
		part := op
		if op.Kind == Search {
			part.NamespacePrefix = shared
		} else {
			part.MatchConditions = append(slices.Clip(op.MatchConditions), MatchCondition{Prefix, shared})
		}
		parts = append(parts, part)
	}
	// The whole page may come from any one part, so each part reads up to the end of the page.
	for i := 0; i < len(parts) && len(parts) > 1; i++ {
		parts[i].Offset, parts[i].Limit = 0, new(op.Offset+min(op.PageSize(), math.MaxInt-op.Offset))
	}
	return parts
}

func (o owned) atHome(op Op) Op {
	if op.Kind == Search {
		op.NamespacePrefix = o.stored(op.NamespacePrefix)
		return op
	}
	// The wildcards keep a suffix from matching the home label itself.
	home, longest := []string{o.home}, 1
	conditions := slices.Clone(op.MatchConditions)
	for i, condition := range conditions {
		longest = max(longest, len(condition.Path))
		if condition.MatchType == Prefix {
			conditions[i].Path = slices.Concat(home, condition.Path)
		}
	}
	op.MatchConditions = slices.Concat(conditions, []MatchCondition{{Prefix, slices.Concat(home, slices.Repeat([]string{wildcard}, longest))}})
	if op.MaxDepth != nil {
		op.MaxDepth = new(min(*op.MaxDepth, maxLabels) + 1)
	}
	return op
}

func (o owned) join(op Op, answers []Result) Result {
	joined := Result{Item: answers[0].Item, ETag: answers[0].ETag}
	if joined.Item != nil {
		joined.Item.Namespace = op.Namespace
	}
	for _, answer := range answers {
		for _, hit := range answer.Items {
			if shown, visible := o.shown(hit.Namespace); visible {
				hit.Namespace = shown
				joined.Items = append(joined.Items, hit)
			}
		}
		for _, namespace := range answer.Namespaces {
			if shown, visible := o.shown(namespace); visible {
				joined.Namespaces = append(joined.Namespaces, shown)
			}
		}
	}
	if len(answers) > 1 {
		slices.SortStableFunc(joined.Items, compareHits)
		joined.Items, joined.Namespaces = pageOf(joined.Items, op), pageOf(sortedUnique(joined.Namespaces), op)
	}
	return joined
}

func compareHits(a, b Hit) int {
	score := func(hit Hit) float64 { return *cmp.Or(hit.Score, new(-2.0)) } // below any cosine
	return cmp.Or(cmp.Compare(score(b), score(a)), b.UpdatedAt.Compare(a.UpdatedAt))
}

func sortedUnique(namespaces [][]string) [][]string {
	slices.SortFunc(namespaces, slices.Compare)
	return slices.CompactFunc(namespaces, slices.Equal)
}

func pageOf[T any](all []T, op Op) []T {
	rest := all[min(op.Offset, len(all)):]
	return rest[:min(op.PageSize(), len(rest))]
}

// FixedPrefix returns the labels at the start of every namespace that op lists.
func (op Op) FixedPrefix() []string { return fixedPrefix(op.MatchConditions) }

// Listed returns the page that op would list in a store that has these namespaces.
func (op Op) Listed(namespaces [][]string) (listed [][]string) {
	for _, namespace := range namespaces {
		if !slices.ContainsFunc(op.MatchConditions, func(c MatchCondition) bool { return !c.matches(namespace) }) {
			listed = append(listed, namespace[:min(len(namespace), *cmp.Or(op.MaxDepth, new(maxLabels)))])
		}
	}
	return pageOf(sortedUnique(listed), op)
}

func (c MatchCondition) matches(namespace []string) bool {
	if len(namespace) < len(c.Path) {
		return false
	}
	if c.MatchType == Suffix {
		namespace = namespace[len(namespace)-len(c.Path):]
	}
	return slices.EqualFunc(c.Path, namespace[:len(c.Path)], func(wanted, label string) bool { return wanted == wildcard || wanted == label })
}
