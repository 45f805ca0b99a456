package auth

import (
	"testing"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/store"
)

func TestTheZeroCallerSeesNothingAndMayDoNothing(t *testing.T) {
	t.Parallel()
	var nobody Caller
	for name, filter := range map[string]Filter{"assistants": nobody.Assistants(), "threads": nobody.Threads(), "crons": nobody.Crons()} {
		if filter.Admits(jsonx.Object{}) {
			t.Errorf("it sees %s", name)
		}
	}
	if _, err := nobody.Authorize(t.Context(), ThreadsRead, jsonx.Object{}); !IsDenial(err) {
		t.Errorf("Authorize = %v, want a denial", err)
	}
	if _, err := nobody.Store(nil).Batch(t.Context(), []store.Op{{Kind: store.Get}}); !IsDenial(err) {
		t.Errorf("Batch = %v, want a denial", err)
	}
	if nobody.IsAdmin() || !nobody.Restricted() {
		t.Errorf("IsAdmin = %v, Restricted = %v", nobody.IsAdmin(), nobody.Restricted())
	}
	if reader := nobody.With(ThreadsRead, nil); reader.Threads() != nil || reader.Crons().Admits(jsonx.Object{}) {
		t.Errorf("with all threads it sees threads %v and crons %v", reader.Threads(), reader.Crons())
	}
}

func TestSystemSeesEverything(t *testing.T) {
	t.Parallel()
	filter, err := System.Authorize(t.Context(), ThreadsDelete, jsonx.Object{})
	if err != nil || filter != nil || System.Assistants() != nil || System.Threads() != nil || System.Crons() != nil || !System.IsAdmin() {
		t.Errorf("System = %+v, with filter %v and error %v", System, filter, err)
	}
}
