package auth

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
)

// maxTerms bounds what multiplying out $and and $or may give.
const maxTerms = 10000

// Filter admits a resource that any one of its terms admits. Nil admits all, and an empty one nothing.
type Filter []Term

// Term admits a resource if all of it holds.
type Term struct {
	// Contains is what the metadata contains, as by jsonb's @>.
	Contains jsonx.Object
	// Equals has those of its lists and objects that must also have nothing more.
	Equals jsonx.Object
	// Default admits only default assistants.
	Default bool
}

// DefaultAssistants admits those that the graphs of langgraph.json get, whatever their metadata.
var DefaultAssistants = Filter{{Default: true}}

// Arg is the parameter of ($n::jsonb[] IS NULL OR metadata_index @> ANY($n)).
// That condition can use an index, but is enough only if the filter is Plain.
func (f Filter) Arg() []string {
	if f == nil {
		return nil
	}
	objects := make([]string, len(f))
	for i, term := range f {
		objects[i] = string(jsonx.ForIndex(term.Contains.JSON()))
	}
	return objects
}

// KeepSearchable refuses the writes under ctx that would encrypt a key of the filter in a model's documents.
func (f Filter) KeepSearchable(ctx context.Context, model keyring.Model) {
	for _, term := range f {
		keyring.NoteFilter(ctx, model, slices.Collect(maps.Keys(term.Contains)))
	}
}

// Plain reports whether the filter asks only for containment.
func (f Filter) Plain() bool {
	return !slices.ContainsFunc(f, func(term Term) bool { return term.Default || len(term.Equals) > 0 })
}

// SQL returns the filter as a condition on a table's metadata_index column, with
// a ? for each of args. It implements listing.Filter.
func (f Filter) SQL() (clause string, args []any) {
	if f == nil {
		return "", nil
	}
	if f.Plain() {
		return "metadata_index @> ANY(?::jsonb[])", []any{f.Arg()}
	}
	var terms []string
	for _, term := range f {
		if term.Default {
			terms = append(terms, "is_default")
			continue
		}
		// Merging members into an object leaves it unchanged only if it already has exactly those values.
		terms = append(terms, "metadata_index @> ?::jsonb AND metadata_index || ?::jsonb = metadata_index")
		args = append(args, string(jsonx.ForIndex(term.Contains.JSON())), string(jsonx.ForIndex(term.Equals.JSON())))
	}
	return "(" + strings.Join(terms, " OR ") + ")", args
}

// And admits what both admit.
func (f Filter) And(other Filter) Filter {
	if f == nil {
		return other
	}
	if other == nil {
		return f
	}
	both := Filter{}
	for _, a := range f {
		for _, b := range other {
			if term, possible := a.and(b); possible {
				both = append(both, term)
			}
		}
	}
	return both
}

func (t Term) and(other Term) (both Term, possible bool) {
	both = Term{Contains: jsonx.Merge(t.Contains), Equals: jsonx.Merge(t.Equals, other.Equals), Default: t.Default || other.Default}
	for key, wanted := range other.Contains {
		switch have := t.Contains[key]; {
		case have == nil:
			both.Contains[key] = wanted
		case t.Equals[key] != nil && other.Equals[key] != nil, have[0] != '[', wanted[0] != '[':
			if !equal(have, wanted) {
				return both, false
			}
		default:
			both.Contains[key] = jsonx.Array(slices.Concat(itemsOf(have), itemsOf(wanted)))
		}
	}
	return both, true
}

// Admits reports whether a resource with this metadata, or an item with this value, passes.
func (f Filter) Admits(document jsonx.Object) bool {
	return f == nil || slices.ContainsFunc(f, func(term Term) bool {
		for key, wanted := range term.Contains {
			have := document[key]
			if have == nil || !jsonx.Contains(have, wanted) || term.Equals[key] != nil && !equal(have, term.Equals[key]) {
				return false
			}
		}
		return true
	})
}

// itemsOf returns nil for anything but a list.
func itemsOf(list json.RawMessage) (items []json.RawMessage) {
	_ = json.Unmarshal(list, &items)
	return items
}

// equal compares as the = of jsonb does.
func equal(a, b json.RawMessage) bool {
	switch {
	case a[0] == '[' && b[0] == '[':
		return slices.EqualFunc(itemsOf(a), itemsOf(b), equal)
	case a[0] == '{' && b[0] == '{':
		return maps.EqualFunc(jsonx.AsObject(a), jsonx.AsObject(b), equal)
	default:
		return jsonx.Contains(a, b)
	}
}

// parseFilter reads what a handler returned. What it does not understand is an error, never skipped.
func parseFilter(raw json.RawMessage) (Filter, error) {
	members := jsonx.AsObject(raw)
	if members == nil {
		return nil, fmt.Errorf("a filter must be an object, not %.60s", raw)
	}
	filter := Filter{{}}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		parse := parseCondition
		if strings.HasPrefix(key, "$") {
			parse = parseCombination
		}
		part, err := parse(key, members[key])
		if err == nil {
			filter, err = boundedAnd(filter, part)
		}
		if err != nil {
			return nil, err
		}
	}
	return filter, nil
}

func boundedAnd(a, b Filter) (Filter, error) {
	if len(a)*len(b) > maxTerms {
		return nil, fmt.Errorf("the filter has more than %d alternatives", maxTerms)
	}
	return a.And(b), nil
}

func parseCombination(operator string, raw json.RawMessage) (Filter, error) {
	if operator != "$or" && operator != "$and" {
		return nil, fmt.Errorf("unknown operator %.40q; filters are joined by $or and $and", operator)
	}
	if raw[0] != '[' {
		return nil, fmt.Errorf("%s takes a list of filters", operator)
	}
	// An empty list admits nothing. By logic an empty $and would admit everything, but no handler means that.
	if len(itemsOf(raw)) == 0 {
		return Filter{}, nil
	}
	var joined Filter
	for _, item := range itemsOf(raw) {
		part, err := parseFilter(item)
		if err == nil && operator == "$and" {
			joined, err = boundedAnd(joined, part)
		} else {
			joined = append(append(Filter{}, joined...), part...)
		}
		if err != nil {
			return nil, err
		}
	}
	return joined, nil
}

func parseCondition(key string, raw json.RawMessage) (Filter, error) {
	operators := jsonx.AsObject(raw)
	names := slices.Sorted(maps.Keys(operators))
	if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "$") }) {
		return equalTo(key, raw), nil
	}
	var filter Filter
	for _, name := range names {
		switch operand := operators[name]; {
		case name == "$eq":
			filter = filter.And(equalTo(key, operand))
		case name != "$contains":
			return nil, fmt.Errorf("unknown operator %.40q on %.40q; the operators are $eq and $contains", name, key)
		case operand[0] != '[':
			filter = filter.And(Filter{{Contains: jsonx.Object{key: jsonx.Array([]json.RawMessage{operand})}}})
		default:
			filter = filter.And(Filter{{Contains: jsonx.Object{key: operand}}})
		}
	}
	return filter, nil
}

func equalTo(key string, value json.RawMessage) Filter {
	term := Term{Contains: jsonx.Object{key: value}}
	if value[0] == '[' || value[0] == '{' {
		term.Equals = term.Contains
	}
	return Filter{term}
}
