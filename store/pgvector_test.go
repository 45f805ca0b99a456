package store

import (
	"crypto/rand"
	"fmt"
	"math"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

// vectorDatabase makes a whole database, because an extension belongs to one.
func vectorDatabase(t testing.TB) *db.DB {
	t.Helper()
	if _, isTest := t.(*testing.T); isTest && !strings.HasPrefix(t.Name(), "TestPgvector") {
		t.Fatal("`make test-all` finds the tests that need pgvector by the prefix TestPgvector")
	}
	if testing.Short() {
		t.Skip("needs pgvector: `make test-all` runs it")
	}
	const variable = "CAIRN_TEST_VECTOR_DATABASE_URI"
	uri, err := url.Parse(os.Getenv(variable))
	switch {
	case err != nil:
		t.Fatal(err)
	case uri.Scheme == "" && os.Getenv("CI") == "true":
		t.Fatal(variable + " must name a PostgreSQL with pgvector")
	case uri.Scheme == "":
		t.Skip("PGVECTOR IS NOT TESTED: " + variable + " is not set")
	}
	admin, err := db.Open(t.Context(), db.Options{URI: uri.String()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(admin.Close)
	name := "test_" + strings.ToLower(rand.Text())
	exec(t, admin, "CREATE DATABASE "+name)
	t.Cleanup(func() { exec(t, admin, "DROP DATABASE "+name+" WITH (FORCE)") })
	uri.Path = "/" + name
	return testdb.NewAt(t, uri.String())
}

func wantHNSW(t testing.TB, p *Postgres, want bool) {
	t.Helper()
	if err := p.maintainHNSW(t.Context()); err != nil {
		t.Fatal(err)
	}
	if extension := p.pgvector.Load(); (extension != nil && extension.indexed) != want {
		t.Fatalf("pgvector = %+v, want indexed = %v", extension, want)
	}
}

func TestPgvectorDimensions(t *testing.T) {
	t.Parallel()
	database := vectorDatabase(t)
	exec(t, database, `CREATE SCHEMA "Off the path"; CREATE EXTENSION vector SCHEMA "Off the path"`)
	for _, dims := range []int{2, maxIndexedDims, maxIndexedDims + 1, maxHalfIndexedDims, maxHalfIndexedDims + 1, maxVectorDims + 1} {
		index := literalModel("m", dims)
		if err := Reindex(t.Context(), database, *index, ReindexOptions{}); err != nil {
			t.Fatal(err)
		}
		p := open(t, database, Options{Index: index})
		p.maxExactItems = 0
		wantHNSW(t, p, dims <= maxHalfIndexedDims)
		checkRanking(t, p)
		if n := count(t, database, `pg_indexes WHERE indexname LIKE '%hnsw%'`); n > 1 {
			t.Errorf("%d HNSW indexes at %d dimensions", n, dims)
		}
	}
}

func TestPgvectorComesAndGoes(t *testing.T) {
	t.Parallel()
	p := open(t, vectorDatabase(t), Options{Index: literalModel("m", 2)})
	checkRanking(t, p)
	wantHNSW(t, p, true)
	checkRanking(t, p)

	// As a build that was killed leaves it.
	exec(t, p.db, `UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'cairn.`+p.hnswName()+`'::regclass`)
	exec(t, p.db, `UPDATE cairn.store_index SET build_after = DEFAULT`)
	wantHNSW(t, p, true)

	exec(t, p.db, `DROP EXTENSION vector CASCADE`)
	checkRanking(t, p)
}

func TestPgvectorHNSWLosesNoMatches(t *testing.T) {
	t.Parallel()
	p := open(t, vectorDatabase(t), Options{Index: literalModel("m", 2)})
	// Items lie on a half circle, ever further from the query.
	const items = 2500
	var ops []Op
	for i := range items {
		y, x := math.Sincos(math.Pi * float64(i) / items)
		ops = append(ops, putOp(fmt.Sprint("n.", i/1250), strconv.Itoa(i), fmt.Sprintf(`{"i":%d,"text":"[%f,%f]"}`, i, x, y)))
	}
	run(t, p, ops...)
	wantHNSW(t, p, true)
	exec(t, p.db, `ANALYZE cairn.store_items, cairn.store_vectors`)
	p.maxExactItems = 2
	top := func(prefix, filter string) Op { return with(searchOp(prefix, filter, "[1,-1]"), `{"limit":3}`) }
	wantKeys(t, p, top("n", ""), "0 1 2")
	wantKeys(t, p, top("n.1", `{"i":{"$lt":1800}}`), "1250 1251 1252")
	wantKeys(t, p, top("", `{"i":{"$in":[5,300,900,1700]}}`), "5 300 900")
	wantKeys(t, p, with(top("n", ""), `{"offset":1500,"filter":{"i":{"$lt":1800}}}`), "1500 1501 1502")

	err := p.db.Tx(t.Context(), func(tx db.Querier) error {
		var before, after int
		scans := `SELECT pg_stat_get_xact_numscans('cairn.` + p.hnswName() + `'::regclass)`
		errBefore := tx.QueryRow(t.Context(), scans).Scan(&before)
		_, errSearch := p.searchNearest(t.Context(), tx, top("n", ""), []float32{1, 0})
		errAfter := tx.QueryRow(t.Context(), scans).Scan(&after)
		if after == before {
			t.Error("a wide search did not use the HNSW index")
		}
		return firstError(errBefore, errSearch, errAfter)
	})
	if err != nil {
		t.Fatal(err)
	}
}

// BenchmarkNearest compares the three ways to rank 10,000 items: through the HNSW index, exactly
// with pgvector, and exactly in plain SQL.
func BenchmarkNearest(b *testing.B) {
	const items = 10_000
	p := open(b, vectorDatabase(b), Options{Index: literalModel("m", 64)})
	var ops []Op
	for i := range items {
		y, x := math.Sincos(math.Pi * float64(i) / items)
		ops = append(ops, putOp("n", strconv.Itoa(i), fmt.Sprintf(`{"text":"[%f,%f]"}`, x, y)))
	}
	run(b, p, ops...)
	wantHNSW(b, p, true)
	exec(b, p.db, `ANALYZE cairn.store_items, cairn.store_vectors`)
	search := func(b *testing.B) {
		for b.Loop() {
			run(b, p, searchOp("n", "", "[1,-1]"))
		}
	}
	b.Run("hnsw", search)
	p.pgvector.Load().indexed = false
	b.Run("exact", search)
	p.pgvector.Store(nil)
	b.Run("without_pgvector", search)
}
