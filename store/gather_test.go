package store

import (
	"reflect"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/cairn-server/cairn/internal/testdb"
)

func TestGatheredCallsDoWhatSingleOnesDo(t *testing.T) {
	t.Parallel()
	p, ctx := open(t, testdb.New(t), Options{}), t.Context()
	odd := []string{`a"b`, `c\`, `{d,e}`, "NULL", " f ", "é\n"}
	first := run(t, p, with(putOp("a", "old", `{}`), `{"ttl":5,"index":["text"]}`))[0].ETag
	created := run(t, p, getOp("a", "old"))[0].Item.CreatedAt
	ops := []Op{
		putOp("a", "twice", `{"n":1}`),
		{Kind: Put, Namespace: odd, Key: `"}`, Value: []byte(`{"b":1.0,"a":"\u0000"}`)},
		with(putOp("a.b", "brief", `{}`), `{"ttl":5}`),
		putOp("a", "old", `{"n":3}`),
		putOp("a", "twice", `{"n":2}`),
	}
	var changes []change
	for _, op := range ops {
		prepared, err := p.prepareWrites(ctx, []Op{op}, make([]Result, 1))
		if err != nil || !prepared[0].canGather() {
			t.Fatalf("%s does not gather: %v", op.Key, err)
		}
		changes = append(changes, prepared...)
	}
	if _, err := p.putMany(ctx, slices.Clone(changes)); err != nil {
		t.Fatal(err)
	}

	items, err := p.getMany(ctx, append(ops, getOp("a", "absent")))
	if err != nil || items[len(ops)] != nil {
		t.Fatalf("items = %v, %v", items, err)
	}
	changes[0] = changes[4]
	for i, c := range changes {
		alone, err := get(ctx, p.db, c.Op, false)
		if err != nil || !reflect.DeepEqual(items[i], alone) || string(alone.Value) != string(c.Value) || alone.ETag != c.etag || alone.expires != (c.TTL != nil) {
			t.Errorf("%s: together %+v, alone %+v, %v", c.Key, items[i], alone, err)
		}
	}
	if old := items[3]; old.ETag == first || !old.CreatedAt.Equal(created) || !old.UpdatedAt.After(created) {
		t.Errorf("the replaced item is %+v, and was made at %v", old, created)
	}
	if found := run(t, p, searchOp("a", `{"n":3}`, ""))[0].Items; len(found) != 1 {
		t.Errorf("a filter found %v", found)
	}
}

// BenchmarkGather compares single gets and puts from many callers, with and without shared statements.
func BenchmarkGather(b *testing.B) {
	p, ctx := open(b, testdb.New(b), Options{}), b.Context()
	item := func(n int) Op { return putOp("a", strconv.Itoa(n%1000), `{"text":"likes green tea"}`) }
	for n := range 1000 {
		run(b, p, item(n))
	}
	measure := func(name string, call func(change) error) {
		b.Run(name, func(b *testing.B) {
			var next atomic.Int64
			b.SetParallelism(16)
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					changes, err := p.prepareWrites(ctx, []Op{item(int(next.Add(1)))}, make([]Result, 1))
					if err == nil {
						err = call(changes[0])
					}
					if err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
	measure("get/alone", func(c change) error { _, err := p.gets.Alone(ctx, c.Op); return err })
	measure("get/gathered", func(c change) error { _, err := p.gets.Do(ctx, c.Op); return err })
	measure("put/alone", func(c change) error { _, err := p.puts.Alone(ctx, c); return err })
	measure("put/gathered", func(c change) error { _, err := p.puts.Do(ctx, c); return err })
}
