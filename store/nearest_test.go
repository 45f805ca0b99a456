package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestTextsToEmbed(t *testing.T) {
	t.Parallel()
	const value = `{"t":"é\n","l":[{"x":"a"},{"x":true},{"x":null}],"o":{"z":1.50,"a":[1e22,2E0,null,"\"\u0001"]}}`
	for path, want := range map[string][]string{
		"$":             {`{"l": [{"x": "a"}, {"x": true}, {"x": null}], "o": {"a": [1e+22, 2.0, null, "\"\u0001"], "z": 1.5}, "t": "é\n"}`},
		"t":             {"é\n"},
		"l[*].x":        {"True", "a"},
		"l[-3].x":       {"a"},
		"*.z":           {"1.5"},
		"{t, o.z,none}": {"1.5", "é\n"},
		"l[3]":          nil,
		"t[0]":          nil,
		"l[":            nil,
	} {
		if got, err := textsToEmbed([]byte(value), []string{path}); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s = %q, %v; want %q", path, got, err, want)
		}
	}
}

// checkRanking holds for every way of searching.
func checkRanking(t *testing.T, p *Postgres) {
	t.Helper()
	run(t, p,
		putOp("r", "best", `{"text":"[0,1]","more":["[3,0]","[1,1]"]}`),
		putOp("r", "near", `{"text":"[4,3]","tag":1}`),
		with(putOp("r", "own", `{"text":"[1,0]","title":"[3,4]"}`), `{"index":["title"]}`),
		putOp("r", "zero", `{"text":"no direction"}`),
		putOp("r", "far", `{"text":"[1,0]"}`),
		with(putOp("r", "off", `{"text":"[1,0]"}`), `{"index":false}`))
	run(t, p, putOp("r", "far", `{"text":"[-1,1e-30]","tag":1}`))
	hits := wantKeys(t, p, searchOp("r", "", "[2,1e-30]"), "best near own zero far off").Items
	for i, want := range []float64{1, 0.8, 0.6, 0, -1} {
		if math.Abs(*hits[i].Score-want) > 1e-6 {
			t.Errorf("%s scores %v, want %v", hits[i].Key, *hits[i].Score, want)
		}
	}
	if hits[5].Score != nil {
		t.Error("an unembedded item has a score")
	}
	wantKeys(t, p, with(searchOp("r", "", "[1]"), `{"limit":2,"offset":1}`), "near own")
	wantKeys(t, p, searchOp("r", `{"tag":1}`, "[-1]"), "far near")
}

func TestExactSearch(t *testing.T) {
	t.Parallel()
	checkRanking(t, open(t, testdb.New(t), Options{Index: literalModel("m", 2)}))
}

func TestRivalPutsLeaveOneSetOfVectors(t *testing.T) {
	t.Parallel()
	p := open(t, testdb.New(t), Options{Index: literalModel("m", 2)})
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 15 {
				run(t, p, putOp("n", "k", `{"more":["[1]","[0,1]"]}`))
			}
		})
	}
	wg.Wait()
	if n := count(t, p.db, "cairn.store_vectors"); n != 2 {
		t.Errorf("%d vectors, want 2", n)
	}
}

func TestBadEmbeddingsStoreNothing(t *testing.T) {
	t.Parallel()
	database := testdb.New(t)
	for want, vectors := range map[string][][]float32{"0 vectors for 1": nil, "3 dimensions": {{1, 2, 3}}, "NaN": {{1, float32(math.NaN())}}} {
		index := literalModel("m", 2)
		index.Embed = func(context.Context, []string, bool) ([][]float32, error) { return vectors, nil }
		p := open(t, database, Options{Index: index})
		wantFault(t, p, fault.Unavailable, want, putOp("n", "k", `{"text":"x"}`))
		wantKeys(t, p, searchOp("", "", ""), "")
	}
}

func TestReindexResumes(t *testing.T) {
	t.Parallel()
	database := testdb.New(t)
	open(t, database, Options{Index: literalModel("replaced while there are no vectors", 9)})
	old := open(t, database, Options{Index: literalModel("old", 2)})
	ops := []Op{with(putOp("n", "off", `{"text":"[1]"}`), `{"index":false}`), with(putOp("n", "own", `{"title":"[-1]"}`), `{"index":["title"]}`)}
	for i := range 99 {
		ops = append(ops, putOp("n", strconv.Itoa(i), fmt.Sprintf(`{"text":"[1,%d]"}`, i)))
	}
	etag := run(t, old, ops...)[1].ETag
	wantRefusal := func(index *IndexOptions) {
		t.Helper()
		if _, err := NewPostgres(t.Context(), database, Options{Index: index}); err == nil || !strings.Contains(err.Error(), "cairn reindex") {
			t.Errorf("error = %v, want advice to reindex", err)
		}
	}
	wantRefusal(literalModel("new", 2))
	wantRefusal(literalModel("old", 3))

	index := literalModel("new", 3)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	if err := Reindex(ctx, database, *index, ReindexOptions{Progress: func(int, int) { stop() }}); !errors.Is(err, context.Canceled) {
		t.Fatalf("error = %v, want a stop", err)
	}
	wantRefusal(index)
	wantFault(t, old, fault.Unavailable, "restart", putOp("n", "late", `{"text":"[1]"}`))
	wantFault(t, old, fault.Unavailable, "restart", searchOp("n", "", "[1]"))

	wantReindexed := func(all bool, want int) {
		t.Helper()
		got := 0
		if err := Reindex(t.Context(), database, *index, ReindexOptions{All: all, Progress: func(done, _ int) { got = done }}); err != nil || got != want {
			t.Fatalf("reindexed %d items, %v; want %d", got, err, want)
		}
	}
	wantReindexed(false, 100-embedBatch)
	wantReindexed(true, 100)
	run(t, open(t, database, Options{}), putOp("n", "0", `{"text":"[0,0,1]"}`))
	wantReindexed(false, 1)

	p := open(t, database, Options{Index: index})
	wantKeys(t, p, with(searchOp("n", "", "[0,0,1]"), `{"limit":1}`), "0")
	if hit := wantKeys(t, p, with(searchOp("n", "", "[-1]"), `{"limit":1}`), "own").Items[0]; hit.ETag != etag {
		t.Error("reindexing changed an ETag")
	}
	if n := count(t, database, "cairn.store_vectors"); n != 100 {
		t.Errorf("%d vectors, want 100", n)
	}
}
