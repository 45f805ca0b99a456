package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cairn-server/cairn/internal/testdb"
)

// BenchmarkGrowth times reads of a store of 100,000 items and of one of
// 1,000,000. It alternates between them, so that other load falls on both alike.
func BenchmarkGrowth(b *testing.B) {
	// The oldest tenth is under "archive", the rest under "users", 100 items to a namespace.
	const fill = `
		INSERT INTO cairn.store_items (namespace, key, etag, created_at, updated_at, value, value_index)
		SELECT ARRAY[CASE WHEN n < $1::integer / 10 THEN 'archive' ELSE 'users' END, 'u' || n % ($1 / 100), 'memories', 'facts'],
			'k' || n, gen_random_uuid(), at, at, value::json, value::jsonb
		FROM generate_series(0, $1 - 1) n,
			LATERAL (SELECT now() - ($1 - n) * interval '1 ms' AS at, format('{"n": %s, "text": "likes hiking and green tea"}', n) AS value) item`

	sizes := []int{100_000, 1_000_000}
	var stores []*Postgres
	for _, size := range sizes {
		p := open(b, testdb.New(b), Options{})
		exec(b, p.db, fill, size)
		exec(b, p.db, `VACUUM ANALYZE cairn.store_items`)
		stores = append(stores, p)
	}
	user := func(n, size int) string { return fmt.Sprint("users.u", n%(size/100)) }
	for _, tc := range []struct {
		name string
		op   func(n, size int) Op
	}{
		{"get", func(n, size int) Op { return getOp(user(n, size)+".memories.facts", fmt.Sprint("k", n)) }},
		{"narrow_prefix", func(n, size int) Op { return searchOp(user(n, size), "", "") }},
		{"deep_prefix", func(n, size int) Op { return searchOp(user(n, size)+".memories.facts", "", "") }},
		{"wide_prefix", func(int, int) Op { return searchOp("users", "", "") }},
		{"wide_old_prefix", func(int, int) Op { return searchOp("archive", "", "") }},
		{"no_prefix", func(int, int) Op { return searchOp("", "", "") }},
		{"namespaces", func(int, int) Op { return Op{Kind: ListNamespaces} }},
	} {
		b.Run(tc.name, func(b *testing.B) {
			var times [2][]time.Duration
			for b.Loop() {
				for i, size := range sizes {
					op := tc.op(size/10+rand.IntN(size-size/10), size)
					start := time.Now()
					result := run(b, stores[i], op)[0]
					times[i] = append(times[i], time.Since(start))
					if result.Item == nil && len(result.Items)+len(result.Namespaces) != op.PageSize() {
						b.Fatalf("%+v found too little: %+v", op, result)
					}
				}
			}
			median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2].Seconds() * 1e6 }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(0), "p50-µs@100k")
			b.ReportMetric(median(1), "p50-µs@1M")
			b.ReportMetric(median(1)/median(0), "ratio")
			if median(1) > 2*median(0) {
				b.Error("ten times the items took more than twice the time")
			}
		})
	}
}
