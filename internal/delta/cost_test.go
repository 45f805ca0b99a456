package delta

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"testing"
)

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
