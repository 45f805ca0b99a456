package workers

import (
	"slices"
	"testing"
)

func TestEventsOvertakeARequestOnlyWhenTheyPileUp(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name        string
		count, size int
		overtaking  int
	}{
		{"many small ones wait", 1000, 100, 0},
		{"a few large ones wait", 3, 10 << 20, 0},
		{"a backlog overtakes", 20, 1 << 20, 16},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			var seen []int64
			inbox := newMailbox(func(event frame) { seen = append(seen, event.Call) })
			inbox.put(frame{Op: "put"})
			for i := range tc.count {
				inbox.put(frame{Op: "event", Call: int64(i), blobs: [][]byte{make([]byte, tc.size)}})
			}
			inbox.put(frame{Op: "get"})
			if first, _ := inbox.next(); first.Op != "put" || len(seen) != tc.overtaking {
				t.Errorf("%d events came before %q, want %d before put", len(seen), first.Op, tc.overtaking)
			}
			if second, _ := inbox.next(); second.Op != "get" || len(seen) != tc.count || !slices.IsSorted(seen) {
				t.Errorf("events before %q = %v, want all %d in order before get", second.Op, seen, tc.count)
			}
		})
	}
}
