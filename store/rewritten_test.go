package store

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/testdb"
)

func prefixedWith(all Store, prefix string) Store {
	return Rewritten(all, [][]string{{"team", "notes"}}, func(_ context.Context, op Op) (Rewrite, error) {
		return RewriteOf(op.Path(), slices.Concat(labels(prefix), op.Path())), nil
	})
}

// namespacesIn returns, in order, the namespaces that a search or a listing finds.
func namespacesIn(t *testing.T, view Store, op Op) string {
	t.Helper()
	results, err := view.Batch(t.Context(), []Op{op})
	if err != nil {
		t.Fatal(err)
	}
	var found []string
	for _, hit := range results[0].Items {
		found = append(found, strings.Join(hit.Namespace, "."))
		again, err := view.Batch(t.Context(), []Op{{Kind: Get, Namespace: hit.Namespace, Key: hit.Key}})
		if err != nil || again[0].Item == nil || again[0].Item.ETag != hit.ETag {
			t.Errorf("%q does not lead back to its item: %v", hit.Namespace, err)
		}
	}
	for _, namespace := range results[0].Namespaces {
		found = append(found, strings.Join(namespace, "."))
	}
	return strings.Join(found, " ")
}

func TestARewrittenViewShowsNamesThatLeadBack(t *testing.T) {
	t.Parallel()
	all := open(t, testdb.New(t), Options{})
	for _, namespace := range []string{"notes", "org.bob.notes", "org.ada", "org.ada.org.ada.x", "org.ada.team.notes", "team.notes.all"} {
		run(t, all, putOp(namespace, "k", `{}`))
	}
	ada := prefixedWith(all, "org.ada")
	for _, namespace := range []string{"notes", "org.ada.named", "team.notes.new"} {
		if _, err := ada.Batch(t.Context(), []Op{putOp(namespace, "k", `{}`)}); err != nil {
			t.Fatal(err)
		}
	}
	list := Op{Kind: ListNamespaces}
	for name, tc := range map[string]struct {
		op   Op
		want string
	}{
		"everything":      {searchOp("", "", ""), "team.notes.new named notes team.notes.all org.ada.team.notes org.ada.org.ada.x org.ada"},
		"a merged page":   {with(searchOp("", "", ""), `{"offset": 2, "limit": 2}`), "notes team.notes.all"},
		"a prefix":        {searchOp("notes", "", ""), "notes"},
		"its own prefix":  {searchOp("org.ada.notes", "", ""), "org.ada.notes"},
		"another's":       {searchOp("org.bob", "", ""), ""},
		"a shared prefix": {searchOp("team.notes", "", ""), "team.notes.new team.notes.all"},
		"a depth":         {with(list, `{"max_depth": 1}`), "named notes org team"},
		"a listed page":   {with(list, `{"offset": 1, "limit": 1}`), "notes"},
		"a suffix":        {with(list, `{"match_conditions": [{"match_type": "suffix", "path": ["new"]}]}`), "team.notes.new"},
		"a wildcard":      {with(list, `{"match_conditions": [{"match_type": "prefix", "path": ["*", "bob"]}]}`), ""},
	} {
		if got := namespacesIn(t, ada, tc.op); got != tc.want {
			t.Errorf("%s: found %q, want %q", name, got, tc.want)
		}
	}
	if got, want := namespacesIn(t, prefixedWith(all, "*"), list), "team.notes.all team.notes.new"; got != want {
		t.Errorf("a user named * lists %q, want %q", got, want)
	}
}

func TestARewrittenViewTakesAUserInTheMiddleOfANamespace(t *testing.T) {
	t.Parallel()
	all := open(t, testdb.New(t), Options{})
	run(t, all, putOp("notes.bob.x", "k", `{}`), putOp("notes.ada.y", "k", `{}`))
	ada := Rewritten(all, nil, func(_ context.Context, op Op) (Rewrite, error) {
		return RewriteOf(op.Path(), slices.Insert(slices.Clone(op.Path()), 1, "ada")), nil
	})
	for _, op := range []Op{searchOp("notes", "", ""), {Kind: ListNamespaces, MatchConditions: []MatchCondition{{Prefix, labels("notes")}}}} {
		if got := namespacesIn(t, ada, op); got != "notes.y" {
			t.Errorf("%s found %q", op.Kind, got)
		}
	}
}
