package checkpoints

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cairn-server/cairn/internal/delta"
)

// chainBackend serves the records of one delta chain from memory.
type chainBackend struct {
	Backend
	records []Record
}

func (b chainBackend) Chains(context.Context, int64, []int64) ([]Record, error) {
	return b.records, nil
}

func (b chainBackend) Find(context.Context, int64, Filter) ([]Record, error) {
	return b.records, nil
}

// longChat stores a value that grows to 580 kB in 200 deltas. It returns a reader and the last version.
func longChat() (reader, *content) {
	s := New(nil).(*storage)
	random := rand.NewChaCha8([32]byte{})
	var records []Record
	var latest *content
	for seq := int64(1); seq <= 200; seq++ {
		added := make([]byte, 2900)
		_, _ = random.Read(added)
		value := &content{seq: seq, data: added}
		var patch []byte
		if latest != nil {
			value.data = slices.Concat(latest.data, added)
			patch = delta.Encode(latest.data, value.data, len(value.data))
		}
		value.hash = s.sealer.hash(value.data)
		records = append(records, s.sealer.sealValue(value, latest, patch))
		latest = value
	}
	s.backend = chainBackend{records: records}
	return reader{storage: s}, latest
}

func TestCachedAndUncachedReadsAgree(t *testing.T) {
	r, want := longChat()
	read := func(fetch func(context.Context, []int64) (*valueSet, error)) []byte {
		t.Helper()
		set, err := fetch(t.Context(), []int64{want.seq})
		if err != nil {
			t.Fatal(err)
		}
		got, err := set.get(ref{seq: want.seq, hash: want.hash})
		if err != nil || !bytes.Equal(got.Data, want.data) {
			t.Fatalf("read %d bytes, %v; want the %d that were stored", len(got.Data), err, len(want.data))
		}
		return got.Data
	}
	read(r.fetchValues)
	if miss, hit := read(r.fetchCached), read(r.fetchCached); &miss[0] != &hit[0] {
		t.Error("the second read rebuilt the value")
	}
}

// BenchmarkCache measures the work that the cache saves. Both paths read the same records, so it leaves the database out.
func BenchmarkCache(b *testing.B) {
	r, want := longChat()
	measure := func(name string, fetch func(context.Context, []int64) (*valueSet, error)) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if set, err := fetch(b.Context(), []int64{want.seq}); err != nil || set.built[want.seq] == nil {
					b.Fatalf("the value was not read: %v", err)
				}
			}
		})
	}
	measure("uncached", r.fetchValues)
	measure("cached", r.fetchCached)
}
