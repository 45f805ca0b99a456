package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestWireFormat(t *testing.T) {
	t.Parallel()
	for _, wire := range []string{
		`{"op":"put","namespace":["a"],"key":"k","value":{"b":1.0,"a":2},"index":false,"ttl":0.5,"if_match":["x"]}`,
		`{"op":"put","namespace":["a"],"key":"k","value":{},"index":["text"],"no_expiry":true,"if_none_match":"*"}`,
		`{"op":"search","refresh_ttl":false,"namespace_prefix":[],"filter":{"a":1},"query":"q","limit":0,"offset":2}`,
		`{"op":"list_namespaces","match_conditions":[{"match_type":"suffix","path":["*"]}],"max_depth":2}`,
	} {
		op := with(Op{}, wire)
		if got, err := string(jsonx.Encode(op)), Validate([]Op{op}); got != wire || err != nil {
			t.Errorf("%s came back as %s, %v", wire, got, err)
		}
	}
	results := run(t, open(t, testdb.New(t), Options{}), getOp("a", "k"), searchOp("", "", ""), Op{Kind: ListNamespaces})
	if got := string(jsonx.Encode(results)); got != `[{},{"items":[]},{"namespaces":[]}]` {
		t.Errorf("empty results = %s", got)
	}
}

func TestBadOpsAreRefusedByField(t *testing.T) {
	t.Parallel()
	p, put := open(t, testdb.New(t), Options{}), putOp("a", "k", `{}`)
	for want, op := range map[string]Op{
		"op:":                           {Kind: "scan"},
		"namespace: needs":              getOp("", "k"),
		"namespace[1]: a label":         getOp("a.", "k"),
		"period":                        with(searchOp("", "", ""), `{"namespace_prefix":["a.b"]}`),
		"namespace[0]: must be valid":   putOp("a\x00", "k", `{}`),
		"reserved":                      putOp("langgraph", "k", `{}`),
		"namespace: has 65":             getOp(strings.Repeat("a.", 64)+"a", "k"),
		"namespace: takes 3000":         getOp(strings.Repeat("a", 3000), "k"),
		"key: must be valid":            deleteOp("a", "\x00"),
		"key: the namespace and key":    putOp("a", strings.Repeat("k", maxNameBytes), `{}`),
		"value: cannot be null":         putOp("a", "k", `null`),
		"value: must be valid JSON":     putOp("a", "k", `{"a":NaN}`),
		"value: nests":                  putOp("a", "k", `{"a":`+strings.Repeat("[", 500)+strings.Repeat("]", 500)+`}`),
		"ttl: must":                     with(put, `{"ttl":1e30}`),
		"if_none_match:":                with(put, `{"if_none_match":"x"}`),
		"if_match: needs":               with(put, `{"if_match":[]}`),
		"query: does not apply to put":  with(put, `{"query":"x"}`),
		"limit:":                        with(Op{Kind: Search}, `{"limit":-1}`),
		"max_depth:":                    with(Op{Kind: ListNamespaces}, `{"max_depth":0}`),
		`filter.a.b: unknown operator`:  searchOp("", `{"a":{"b":{"$regex":"x"}}}`, ""),
		`filter: "$or"`:                 searchOp("", `{"$or":[]}`, ""),
		`filter.a: $in needs a list`:    searchOp("", `{"a":{"$in":1}}`, ""),
		`filter.a: $gt needs a string`:  searchOp("", `{"a":{"$gt":null}}`, ""),
		"filter: must be a JSON object": searchOp("", `[]`, ""),
	} {
		wantFault(t, p, fault.Invalid, want, putOp("a", "good", `{}`), op)
	}
	wantFault(t, p, fault.Invalid, "ops[1].key", with(put, `{"if_none_match":"*"}`), put)
	wantKeys(t, p, searchOp("", "", ""), "")
}

func TestAwkwardItemsComeBackAsPut(t *testing.T) {
	t.Parallel()
	p := open(t, testdb.New(t), Options{TTL: TTLOptions{Default: time.Hour}})
	const value = `{"z": "a\u0000b", "half":"\ud83d", "big":123456789012345678901234567890, "huge":1e999999, "f":1.50, "\u0000":"<"}`
	longest := strings.Repeat("x.", maxLabels-1) + "x"
	var key string
	for len(key) < maxNameBytes {
		key += rand.Text()
	}
	key = key[:maxNameBytes-maxLabels]
	for _, namespace := range []string{longest, `NULL.{"',\}`} {
		run(t, p, putOp(namespace, key, value))
		if item := run(t, p, getOp(namespace, key))[0].Item; string(item.Value) != value || !slices.Equal(item.Namespace, labels(namespace)) {
			t.Errorf("item = %q %s", item.Namespace, item.Value)
		}
		wantKeys(t, p, searchOp(namespace, value, ""), key)
	}
}

func TestValuesThatAreNotObjectsAreKeptAndHaveNoFields(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]Options{"plain": {}, "indexed": {Index: literalModel("literal", 2)}} {
		p := open(t, testdb.New(t), options)
		run(t, p, putOp("a", "object", `{"text":"[1,0]"}`))
		for _, value := range []string{`"text"`, `""`, `["text"]`, `0`, `false`} {
			run(t, p, putOp("a", "other", value))
			if item := run(t, p, getOp("a", "other"))[0].Item; string(item.Value) != value {
				t.Errorf("%s: value = %s, want %s", name, item.Value, value)
			}
			wantKeys(t, p, searchOp("a", `{"text":"[1,0]"}`, ""), "object")
			wantKeys(t, p, searchOp("a", `{"text":null}`, ""), "other")
		}
	}
}

func TestPrefixesMatchWholeLabelsNewestFirst(t *testing.T) {
	t.Parallel()
	p := open(t, testdb.New(t), Options{})
	for i, namespace := range []string{"u.u_1", "u.u-1", "u.u_1.a.b", "u.u_10", "u.%", "u.u_1.a.bc", "u.u_1.a.b.c", "u.*"} {
		run(t, p, putOp(namespace, strconv.Itoa(i), `{}`))
	}
	for prefix, want := range map[string]string{"u.u_1": "6 5 2 0", "u.%": "4", "u.*": "7", "u.u_1.a.b": "6 2", "u.u": "", "": "7 6 5 4 3 2 1 0"} {
		wantKeys(t, p, searchOp(prefix, "", "ignored without an index"), want)
	}
	before := run(t, p, getOp("u.u_1", "0"), putOp("u.u_1", "0", `{}`))[0].Item
	after := wantKeys(t, p, with(searchOp("u", "", ""), `{"limit":2}`), "0 7").Items[0]
	if !after.CreatedAt.Equal(before.CreatedAt) || !after.UpdatedAt.After(before.UpdatedAt) {
		t.Errorf("before %+v, after %+v", before, after)
	}
	wantKeys(t, p, with(searchOp("u", "", ""), `{"limit":2,"offset":7}`), "1")
}

func TestFilters(t *testing.T) {
	t.Parallel()
	p := open(t, testdb.New(t), Options{})
	run(t, p, putOp("n", "c", `{"n":"10","o":7,"l":"x","day":null,"a.b":1}`))
	run(t, p, putOp("n", "b", `{"n":10.0,"o":{"p":{"q":2}},"l":[{"k":1,"j":2},3],"day":"2025-03-01"}`))
	run(t, p, putOp("n", "a", `{"n":9,"o":{"p":{"q":1},"r":true},"l":[1,2],"day":"2024-12-31","it's":"cairn.x"}`))
	for filter, want := range map[string]string{
		`{}`: "a b c", `{ "n" : 10 }`: "b", `{"n":{"$gt":9}}`: "b c", `{"n":{"$gte":9,"$lt":"10"}}`: "a", `{"n":{"$lte":9}}`: "a",
		`{"n":{"$ne":9}}`: "b c", `{"n":{"$in":[9,"10"]}}`: "a c", `{"n":{"$nin":[9]}}`: "b c", `{"n":{"$in":[]}}`: "", `{"n":{"$nin":[]}}`: "a b c",
		`{"o":{"p":{"q":{"$gt":1}}}}`: "b", `{"o":{"p":{"q":1}}}`: "a", `{"o":{"$eq":{"p":{"q":1}}}}`: "", `{"o":{}}`: "a b", `{"o":{"r":{"$ne":true}}}`: "b",
		`{"l":[1,2]}`: "a", `{"l":[2,1]}`: "", `{"l":[1]}`: "", `{"l":[{"k":1},{"$gt":2}]}`: "b", `{"l":{"$gt":0}}`: "",
		`{"day":null}`: "c", `{"gone":null}`: "a b c", `{"day":{"$gt":"2025-01-01"}}`: "b", `{"a.b":1}`: "c", `{"it's":"cairn.x"}`: "a",
	} {
		wantKeys(t, p, searchOp("n", filter, ""), want)
	}
}

func TestListNamespaces(t *testing.T) {
	t.Parallel()
	p := open(t, testdb.New(t), Options{})
	for _, namespace := range []string{"a", "a.b.c", "a.b.d", "a.x.c", "a-b.c", "a\x01", "B.b", "é.c"} {
		run(t, p, putOp(namespace, "1", `{}`), putOp(namespace, "2", `{}`))
	}
	for _, tc := range []struct{ prefix, suffix, more, want string }{
		{"", "", `{}`, "B.b a a.b.c a.b.d a.x.c a\x01 a-b.c é.c"},
		{"", "", `{"max_depth":1}`, "B a a\x01 a-b é"},
		{"a", "", `{"max_depth":2}`, "a a.b a.x"},
		{"a.*", "", `{"limit":2,"offset":1}`, "a.b.d a.x.c"},
		{"*.b", "", `{}`, "B.b a.b.c a.b.d"},
		{"", "c", `{}`, "a.b.c a.x.c a-b.c é.c"},
		{"a", "x.*", `{"max_depth":1}`, "a"},
		{"a.b.c.d", "", `{}`, ""},
	} {
		op := Op{Kind: ListNamespaces, MatchConditions: []MatchCondition{{Prefix, labels(tc.prefix)}, {Suffix, labels(tc.suffix)}}}
		var got []string
		for _, namespace := range run(t, p, with(op, tc.more))[0].Namespaces {
			got = append(got, strings.Join(namespace, "."))
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}

func TestBatchReadsFirstAndWritesAllOrNothing(t *testing.T) {
	t.Parallel()
	p := open(t, testdb.New(t), Options{})
	results := run(t, p, putOp("n", "a", `{"v":1}`), getOp("n", "a"), putOp("n", "a", `{"v":2}`), putOp("n", "b", `{}`), deleteOp("n", "b"))
	if results[1].Item != nil {
		t.Error("a read saw its own batch's write")
	}
	wantKeys(t, p, searchOp("n", `{"v":{"$ne":1}}`, ""), "a")
	wantFault(t, p, fault.Precondition, `"z"`, deleteOp("n", "a"), putOp("n", "b", `{}`), with(putOp("n", "z", `{}`), `{"if_match":["*"]}`))
	wantKeys(t, p, searchOp("n", "", ""), "a")
}

func TestConditionalWrites(t *testing.T) {
	t.Parallel()
	p := open(t, testdb.New(t), Options{})
	put, del := putOp("n", "k", `{}`), deleteOp("n", "k")
	create := with(put, `{"if_none_match":"*"}`)
	matching := func(op Op, etags ...string) Op { op.IfMatch = etags; return op }

	first := run(t, p, create)[0].ETag
	wantFault(t, p, fault.Precondition, "If-None-Match", create)
	wantFault(t, p, fault.Precondition, "If-None-Match", with(del, `{"if_none_match":"*"}`))
	second := run(t, p, matching(put, "other", first))[0].ETag
	wantFault(t, p, fault.Precondition, "If-Match", matching(put, first))
	wantFault(t, p, fault.Precondition, "If-Match", matching(del, first))
	run(t, p, matching(del, second))
	wantFault(t, p, fault.Precondition, "If-Match", matching(del, "*"))
	run(t, p, create)
	wantFault(t, p, fault.Precondition, "If-Match", matching(put, first, second))

	run(t, p, putOp("n", "k", `{"count":0}`))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for added := 0; added < 10; {
				item := run(t, p, getOp("n", "k"))[0].Item
				var value struct{ Count int }
				_ = json.Unmarshal(item.Value, &value)
				_, err := p.Batch(t.Context(), []Op{matching(putOp("n", "k", fmt.Sprintf(`{"count":%d}`, value.Count+1)), item.ETag)})
				if err == nil {
					added++
				} else if !fault.Is(err, fault.Precondition) {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	wantKeys(t, p, searchOp("n", `{"count":40}`, ""), "k")
}

func TestExpiry(t *testing.T) {
	t.Parallel()
	p := open(t, testdb.New(t), Options{TTL: TTLOptions{Default: time.Hour}})
	for _, op := range []Op{
		putOp("got", "got", `{}`), putOp("found", "found", `{}`), putOp("peeked", "peeked", `{}`), putOp("idle", "idle", `{}`),
		with(putOp("kept", "long", `{}`), `{"ttl":90.5}`), with(putOp("kept", "ever", `{}`), `{"no_expiry":true}`),
	} {
		run(t, p, op)
	}
	age(t, p, 40*time.Minute)
	run(t, p, getOp("got", "got"))
	run(t, p, searchOp("found", "", ""))
	old := run(t, p, with(getOp("peeked", "peeked"), `{"refresh_ttl":false}`))[0].Item
	run(t, open(t, p.db, Options{TTL: TTLOptions{NoRefreshOnRead: true}}), searchOp("", "", ""))
	age(t, p, 40*time.Minute)

	if item := run(t, p, getOp("idle", "idle"))[0].Item; item != nil {
		t.Errorf("expired item was read: %+v", item)
	}
	all := with(searchOp("", "", ""), `{"refresh_ttl":false}`)
	wantKeys(t, p, all, "ever long found got")
	if got := fmt.Sprint(run(t, p, Op{Kind: ListNamespaces})[0].Namespaces); got != "[[found] [got] [kept]]" {
		t.Errorf("namespaces = %s", got)
	}
	wantFault(t, p, fault.Precondition, "If-Match", with(putOp("peeked", "peeked", `{}`), `{"if_match":["*"]}`))
	run(t, p, with(putOp("peeked", "peeked", `{}`), `{"if_none_match":"*"}`))
	if item := run(t, p, getOp("peeked", "peeked"))[0].Item; !item.CreatedAt.After(old.CreatedAt) {
		t.Error("a new item kept an expired one's created_at")
	}
	for _, left := range []int{5, 1} {
		if err := p.sweep(t.Context()); err != nil {
			t.Fatal(err)
		}
		if n := count(t, p.db, "cairn.store_items"); n != left {
			t.Errorf("%d rows after the sweep, want %d", n, left)
		}
		age(t, p, 2*time.Hour)
	}
}

func TestReplicasSweepItemsAndVectors(t *testing.T) {
	t.Parallel()
	p := open(t, testdb.New(t), Options{TTL: TTLOptions{Default: time.Minute}, Index: literalModel("m", 2)})
	ops := []Op{with(putOp("n", "kept", `{"text":"[1]"}`), `{"no_expiry":true}`)}
	for i := range 2*sweepBatch + 1 {
		ops = append(ops, putOp("n", strconv.Itoa(i), `{"text":"[1]"}`))
	}
	run(t, p, ops...)
	age(t, p, time.Hour)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() { p.Run(ctx) })
	wg.Go(func() { p.Run(ctx) })
	for ctx.Err() == nil && count(t, p.db, "cairn.store_items") > 1 {
		<-time.After(10 * time.Millisecond)
	}
	if items, vectors := count(t, p.db, "cairn.store_items"), count(t, p.db, "cairn.store_vectors"); items != 1 || vectors != 1 {
		t.Errorf("%d items and %d vectors left, want 1 and 1", items, vectors)
	}
}
