package store

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/testdb"
)

func answerOf(t *testing.T, s Store, op Op) (found []string) {
	t.Helper()
	results, err := s.Batch(t.Context(), []Op{op})
	if err != nil {
		t.Fatal(err)
	}
	if item := results[0].Item; item != nil {
		results[0].Items = []Hit{{Item: *item}}
	}
	for _, hit := range results[0].Items {
		found = append(found, fmt.Sprint(hit.Namespace, hit.Key, string(hit.Value)))
	}
	for _, namespace := range results[0].Namespaces {
		found = append(found, fmt.Sprint(namespace))
	}
	return found
}

func TestAnOwnersViewAnswersAsAStoreOfItsOwnWould(t *testing.T) {
	t.Parallel()
	options := Options{Index: literalModel("m", 2)}
	all, alone := open(t, testdb.New(t), options), open(t, testdb.New(t), options)
	sharing := Sharing{Writable: [][]string{{"team", "notes"}, {"team", "notes", "old"}, {"wiki"}}}
	ada := OwnedBy(all, "a.b", sharing)
	namespaces := []string{"a", "team.notes", "a.b", "wiki.a", "team", "team.notes.old", "~a%2Eb.a", "team.own.a", "zoo.notes"}
	for i, namespace := range namespaces {
		put := putOp(namespace, "k", fmt.Sprintf(`{"text":"[1,%d]","odd":%d}`, i*4%9, i%2))
		answerOf(t, ada, put)
		answerOf(t, alone, put)
		for _, other := range []string{"a%2Eb", "a", "*"} {
			answerOf(t, OwnedBy(all, other, Sharing{}), putOp(namespace, "k", `{"text":"[1,0]"}`))
		}
	}

	var ops []Op
	for _, namespace := range namespaces {
		ops = append(ops, getOp(namespace, "k"))
	}
	for _, page := range []string{`{}`, `{"limit":2,"offset":1}`, `{"limit":0}`, `{"offset":50}`} {
		for _, prefix := range []string{"", "a", "team", "team.notes", "team.notes.old", "~a"} {
			ops = append(ops, with(searchOp(prefix, "", ""), page), with(searchOp(prefix, `{"odd":1}`, "[1,0]"), page))
		}
		for _, depth := range []*int{nil, new(1), new(2)} {
			ops = append(ops, with(Op{Kind: ListNamespaces, MaxDepth: depth}, page))
			for _, path := range []string{"a", "*", "*.a", "*.notes", "team.*", "team.notes", "~a%2Eb.a"} {
				for _, end := range []MatchType{Prefix, Suffix} {
					ops = append(ops, with(Op{Kind: ListNamespaces, MaxDepth: depth, MatchConditions: []MatchCondition{{end, labels(path)}}}, page))
				}
			}
		}
	}
	for _, op := range ops {
		if got, want := answerOf(t, ada, op), answerOf(t, alone, op); !slices.Equal(got, want) {
			t.Errorf("%+v\n got %q\nwant %q", op, got, want)
		}
	}

	for _, namespace := range []string{"", "langgraph"} {
		if _, err := ada.Batch(t.Context(), []Op{putOp(namespace, "k", `{}`)}); !fault.Is(err, fault.Invalid) {
			t.Errorf("put in %q: error = %v, want it refused as without an owner", namespace, err)
		}
	}
}

// careless matches a prefix as text.
type careless []Hit

func (c careless) Batch(context.Context, []Op) ([]Result, error) { return []Result{{Items: c}}, nil }

func TestAnOwnersViewDropsWhatAStoreShouldNotHaveFound(t *testing.T) {
	t.Parallel()
	found := careless{{Item: Item{Namespace: labels("~alice.a"), Key: "hers"}}, {Item: Item{Namespace: labels("~al.a"), Key: "his"}}}
	if got := answerOf(t, OwnedBy(found, "al", Sharing{}), searchOp("", "", "")); !reflect.DeepEqual(got, []string{"[a]his"}) {
		t.Errorf("found %q, want only his", got)
	}
}
