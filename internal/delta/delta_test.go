package delta

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func roundTrip(t rapid.TB, versions ...[]byte) {
	var chain []Delta
	for i, target := range versions[1:] {
		parsed, err := Parse(Encode(versions[i], target, math.MaxInt))
		if err != nil {
			t.Fatal(err)
		}
		chain = append(chain, parsed)
		if got, err := Apply(versions[0], chain); err != nil || !bytes.Equal(got, target) {
			t.Fatalf("version %d reads back differently: error %v", i+1, err)
		}
	}
}

func TestDeltaHoldsOnlyWhatIsNew(t *testing.T) {
	list, item := noise(1, 600_000), noise(2, 700)
	var padded []byte
	for i := range 200 {
		padded = slices.Concat(padded, bytes.Repeat([]byte("x"), 2000), noise(byte(i), 36))
	}
	for name, tc := range map[string]struct {
		base, target []byte
		shared       int
	}{
		"empty":      {nil, nil, 2},
		"appended":   {slices.Concat([]byte{1, 2, 3}, list), slices.Concat([]byte{1, 2, 4}, list, item), 730},
		"inserted":   {list, slices.Concat(list[:1234], item, list[1234:]), 730},
		"trimmed":    {list, list[300_001:], 20},
		"moved":      {list, slices.Concat(list[400_000:], list[:400_000]), 30},
		"repeated":   {list, slices.Concat(list, []byte("a"), list, []byte("b"), list), 40},
		"after much": {list, slices.Concat(noise(3, 100_001), list), 100_030},
		"repetitive": {padded, slices.Concat(padded[5000:], item), 730},
	} {
		t.Run(name, func(t *testing.T) {
			if Encode(tc.base, tc.target, tc.shared) == nil {
				t.Errorf("the delta takes %d bytes, want at most %d", len(Encode(tc.base, tc.target, math.MaxInt)), tc.shared)
			}
			roundTrip(t, tc.base, tc.target)
		})
	}
	if Encode(list, noise(4, 600_000), 500_000) != nil {
		t.Error("unrelated data gave a delta within the limit")
	}
}

func TestAnyChainOfEditsReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		versions := [][]byte{noise(0, rapid.IntRange(0, 5000).Draw(t, "size"))}
		for range rapid.IntRange(1, 12).Draw(t, "versions") {
			old := versions[len(versions)-1]
			var next []byte
			for range rapid.IntRange(0, 4).Draw(t, "parts") {
				from := rapid.IntRange(0, len(old)).Draw(t, "from")
				to := rapid.IntRange(from, min(len(old), from+5000)).Draw(t, "to")
				fresh := bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 0, 20).Draw(t, "fresh"), rapid.IntRange(1, 30).Draw(t, "times"))
				next = slices.Concat(next, old[from:to], fresh)
			}
			versions = append(versions, next)
		}
		roundTrip(t, versions...)
	})
}

func TestBadDeltasAreRefused(t *testing.T) {
	for name, encoded := range map[string][]byte{
		"nothing":            {},
		"too short a result": {4, 2, 1 << 1, 'a'},
		"too long a result":  {4, 1, 2<<1 | 1, 0},
		"cut insertion":      {4, 2, 2 << 1, 'a'},
		"cut copy":           {4, 2, 2<<1 | 1},
		"copy past the end":  {4, 2, 2<<1 | 1, 3},
		"empty step":         {4, 0, 0},
		"huge number":        {4, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f},
		"another base":       {5, 2, 2<<1 | 1, 3},
	} {
		parsed, err := Parse(encoded)
		if err == nil {
			_, err = Apply([]byte("base"), []Delta{parsed})
		}
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func FuzzDecode(f *testing.F) {
	a := noise(1, 100)
	b := slices.Concat(a[50:], []byte("new"), a)
	f.Add(a, Encode(a, b, 1000), Encode(b, a, 1000))
	f.Fuzz(func(t *testing.T, base, first, second []byte) {
		var chain []Delta
		stepwise := base
		for _, encoded := range [][]byte{first, second} {
			parsed, err := Parse(encoded)
			if err != nil || parsed.size > 1<<20 {
				return
			}
			if stepwise, err = Apply(stepwise, []Delta{parsed}); err != nil {
				return
			}
			chain = append(chain, parsed)
			if folded, err := Apply(base, chain); err != nil || len(folded) != parsed.size || !bytes.Equal(folded, stepwise) {
				t.Fatalf("the chain differs from its steps: error %v", err)
			}
		}
	})
}

func BenchmarkEncodeAppend(b *testing.B) {
	base := noise(1, 600_000)
	target := slices.Concat([]byte{1, 2, 3}, base[3:], noise(2, 700))
	for b.Loop() {
		Encode(base, target, len(target))
	}
}

func TestDeltasThatDoubleTakeLittleMoreThanTheirResult(t *testing.T) {
	var chain []Delta
	size := uint64(1)
	for ; size < 8<<20; size *= 2 {
		var encoded []byte
		for _, number := range []uint64{size, 2 * size, size<<1 | 1, 0, size<<1 | 1, 0} {
			encoded = binary.AppendUvarint(encoded, number)
		}
		parsed, err := Parse(encoded)
		if length, memory := Measure(encoded); err != nil || length != parsed.size || memory != len(parsed.steps)*stepBytes {
			t.Fatalf("measured %d and %d bytes; error = %v", length, memory, err)
		}
		chain = append(chain, parsed)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	result, err := Apply([]byte("x"), chain)
	runtime.ReadMemStats(&after)
	if err != nil || !bytes.Equal(result, bytes.Repeat([]byte("x"), int(size))) {
		t.Fatalf("got %d bytes; error = %v", len(result), err)
	}
	if taken := after.TotalAlloc - before.TotalAlloc; taken > size*stepBytes/2 {
		t.Errorf("%d bytes were allocated for a result of %d", taken, size)
	}
}
