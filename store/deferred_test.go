package store

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/testdb"
)

func TestDeferredValuesAreReadInAnOwnersViewAndJudgedAgain(t *testing.T) {
	t.Parallel()
	p := open(t, testdb.New(t), Options{})
	large := `{"text":"` + strings.Repeat("x", 1<<20) + `"}`
	for key := range 6 {
		run(t, p, putOp(Home("ada")+".notes", fmt.Sprint(key), large), putOp(Home("bob")+".notes", fmt.Sprint(key), `{}`))
	}
	search := searchOp("notes", "", "")
	search.DeferValues = true
	results, err := OwnedBy(p, "ada", Sharing{}).Batch(t.Context(), []Op{search})
	if err != nil {
		t.Fatal(err)
	}
	isLarge := func(item Item) bool { return string(item.Value) == large }
	read := func(hits []Hit) (found Result) {
		for hit, err := range WithValues(t.Context(), hits) {
			if err != nil || !isLarge(hit.Item) || !slices.Equal(hit.Namespace, []string{"notes"}) {
				t.Fatalf("item %q in %v has %d bytes, error = %v", hit.Key, hit.Namespace, len(hit.Value), err)
			}
			found.Items = append(found.Items, hit.Unloaded(isLarge))
		}
		return found
	}
	first := read(results[0].Items)
	if got := keys(first); got != "5 4 3 2 1 0" || first.Items[5].Value != nil {
		t.Fatalf("keys = %q, and the last has kept %d bytes", got, len(first.Items[5].Value))
	}
	run(t, p, putOp(Home("ada")+".notes", "1", `{"text":"no longer admitted"}`))
	if got := keys(read(first.Items)); got != "5 4 3 2 0" {
		t.Errorf("keys after a change = %q", got)
	}
}
