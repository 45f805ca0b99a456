package jsonx

import "testing"

func TestValues(t *testing.T) {
	for raw, want := range map[string]int{`1`: 1, `[]`: 1, `[1,2]`: 3, `{"a":[{},null],"b,[":"\",{"}`: 5} {
		if got := Values([]byte(raw)); got != want {
			t.Errorf("%s: got %d, want %d", raw, got, want)
		}
	}
}
