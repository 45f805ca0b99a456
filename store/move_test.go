package store

import (
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/testdb"
)

func TestAMoveKeepsItemsWholeAndOverwritesNone(t *testing.T) {
	t.Parallel()
	database := testdb.New(t)
	p := open(t, database, Options{})
	run(t, p, with(putOp("notes", "lasting", `{"n": 1.50}`), `{"ttl": 60}`), putOp("notes", "taken", `{}`), putOp("notes.deep", "k", `{}`),
		putOp("notes.ada", "taken", `{"newer": true}`), putOp("notes", "free", `{}`), with(putOp("notes.ada", "free", `{}`), `{"ttl": 1e-9}`))
	before := run(t, p, getOp("notes", "lasting"))[0].Item

	move, err := ParseMove("notes", "notes.ada")
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range [][]int{{3, 1}, {0, 1}} {
		got := []int{0, 0}
		err := move.Run(t.Context(), database, false, func(moved Moved) { got[0], got[1] = got[0]+moved.Items, got[1]+moved.Left })
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("moved and left %v, want %v: %v", got, want, err)
		}
	}
	after := run(t, p, getOp("notes.ada", "lasting"), getOp("notes.ada", "taken"), getOp("notes", "taken"), getOp("notes.ada.deep", "k"))
	if item := after[0].Item; item == nil || string(item.Value) != `{"n": 1.50}` || !item.expires || !item.UpdatedAt.Equal(before.UpdatedAt) {
		t.Errorf("the item became %+v", item)
	}
	if string(after[1].Item.Value) != `{"newer": true}` || after[2].Item == nil || after[3].Item == nil {
		t.Errorf("the others became %+v", after[1:])
	}
}

func TestAMoveRefusesPrefixesThatMakeNoSense(t *testing.T) {
	t.Parallel()
	for want, prefixes := range map[string][2]string{
		"cannot be empty":      {"a..b", "c"},
		"in place of *":        {"a.*", "c"},
		"every namespace":      {"{user}", "c"},
		"{org} is not in a.{u": {"a.{user}", "{org}.a"},
	} {
		if _, err := ParseMove(prefixes[0], prefixes[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: error = %v, want %q", prefixes, err, want)
		}
	}
}
