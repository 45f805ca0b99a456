package mongo

import (
	"compress/gzip"
	"io"
	"os"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// The sample is never written again. It has each collection's documents as Extended JSON:
// what eventful leaves, and then a record in two parts.
func TestSampleOfLayoutOneStillOpens(t *testing.T) {
	t.Parallel()
	r := rig{t, newBackend(t)}
	file, err := os.Open("testdata/layout-1.json.gz")
	r.ok(err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	r.ok(err)
	text, err := io.ReadAll(unzipped)
	r.ok(err)
	var collections map[string][]bson.D
	r.ok(bson.UnmarshalExtJSON(text, true, &collections))
	for name, documents := range collections {
		_, err := r.database.Collection(name).InsertMany(t.Context(), documents)
		r.ok(err)
	}

	stored := "swept listed " + strings.Repeat("long", 300_000)
	r.expect(stored, 7)
	r.expectAudit("")
	if owner, err := r.Owner(t.Context()); owner.String() != "00000000-0000-4000-8000-000000000001" {
		t.Errorf("owner = %v, error = %v", owner, err)
	}
	r.ok(r.Fence(t.Context(), claim(3)))
	r.commit(3, "next", seq(3, 1))
	r.expect(stored+" next", 8)
}
