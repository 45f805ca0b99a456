package workers

import (
	"bufio"
	"bytes"
	"slices"
	"testing"
)

// FuzzReadFrame feeds the decoder what a worker whose memory is corrupt might send.
func FuzzReadFrame(f *testing.F) {
	whole := bytes.Join(frame{ID: 1, Op: "put", Args: []byte(`{"a":1}`), blobs: [][]byte{{0, 255}, {}}}.encode(), nil)
	for _, seed := range []string{string(whole), string(whole[:len(whole)-1]), "\xff\xff\xff\xff", "\x00\x00\x00\x00", "\x00\x00\x00\x0e" + `{"sizes":[-1]}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		first, err := readFrame(bufio.NewReader(bytes.NewReader(sent)))
		if err != nil {
			return
		}
		if !bytes.Contains(sent, bytes.Join(first.blobs, nil)) {
			t.Fatalf("the blobs %q were not sent", first.blobs)
		}
		again, err := readFrame(bufio.NewReader(bytes.NewReader(bytes.Join(first.encode(), nil))))
		if err != nil || again.ID != first.ID || again.Re != first.Re || again.Call != first.Call || again.Op != first.Op ||
			!slices.EqualFunc(again.blobs, first.blobs, bytes.Equal) {
			t.Fatalf("%+v came back as %+v, %v", first, again, err)
		}
	})
}
