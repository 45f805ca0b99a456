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
		if _, err := view.Batch(WithFence(t.Context(), lost), []Op{op}); !errors.Is(err, errLost) {
			t.Errorf("%s: error = %v, want the fence's", op.Kind, err)
		}
	}
	found, err := p.Batch(WithFence(t.Context(), lost), []Op{searchOp("~ada", `{"n":1}`, "")})
	if err != nil || len(found[0].Items) != 1 || found[0].Items[0].Key != "k" {
		t.Fatalf("a read behind a lost fence = %+v, %v, want the unchanged item", found, err)
	}

	held := WithFence(t.Context(), func(context.Context, db.Querier) error { return nil })
	if _, err := p.Batch(held, []Op{putOp("~ada.a", "k", `{"n":3}`)}); err != nil {
		t.Fatal(err)
	}
	wantKeys(t, p, searchOp("~ada", `{"n":3}`, ""), "k")
}
