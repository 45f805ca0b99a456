package archive

import (
	"bytes"
	"testing"

	"github.com/cairn-server/cairn/store"
)

func TestAnItemKeepsItsOwner(t *testing.T) {
	t.Parallel()
	do := func(d *deployment, op store.Op) store.Result {
		items, err := store.NewPostgres(t.Context(), d.DB, store.Options{})
		d.ok(err)
		op.Namespace = []string{"notes"}
		results, err := items.Batch(t.Context(), []store.Op{op})
		d.ok(err)
		return results[0]
	}
	source, target := newDeployment(t), newDeployment(t)
	owners := map[string][]byte{"hers": []byte(`{"owner": "ada"}`), "nobody's": nil}
	for key, metadata := range owners {
		do(source, store.Op{Kind: store.Put, Key: key, Value: []byte(`{}`), Metadata: metadata})
	}
	var archive bytes.Buffer
	_, err := source.Export(t.Context(), &archive, nil, nil)
	source.ok(err)
	_, err = target.Import(t.Context(), &archive)
	target.ok(err)
	for key, want := range owners {
		if got := do(target, store.Op{Kind: store.Get, Key: key}).Item.Metadata; !bytes.Equal(got, want) {
			t.Errorf("%s has the metadata %s, want %s", key, got, want)
		}
	}
}
