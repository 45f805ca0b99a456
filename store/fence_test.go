package store

import (
	"context"
	"errors"
	"testing"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestAFenceRefusesWritesThatAreAlreadyLocked(t *testing.T) {
	t.Parallel()
	database := testdb.New(t)
	p := open(t, database, Options{})
	run(t, p, putOp("~ada.a", "k", `{"n":1}`))
	errLost := errors.New("lost")
	lost := func(context.Context, db.Querier) error {
		if free := count(t, database, `(SELECT FROM cairn.store_items FOR UPDATE SKIP LOCKED) free`); free != 0 {
			t.Error("the fence was checked while another writer could still get in before this one")
		}
		return errLost
	}
	view := OwnedBy(p, "ada", Sharing{})
	for _, op := range []Op{putOp("a", "k", `{"n":2}`), deleteOp("a", "k")} {
		op.Fence = lost
		if _, err := view.Batch(t.Context(), []Op{op}); !errors.Is(err, errLost) {
			t.Errorf("%s: error = %v, want the fence's", op.Kind, err)
		}
	}
	read := searchOp("~ada", `{"n":1}`, "")
	read.Fence = lost
	wantKeys(t, p, read, "k")

	put := putOp("~ada.a", "k", `{"n":3}`)
	put.Fence = func(context.Context, db.Querier) error { return nil }
	run(t, p, put)
	wantKeys(t, p, searchOp("~ada", `{"n":3}`, ""), "k")
}
