package mongo

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/cairn-server/cairn/checkpoints"
)

// rig takes changes apart, as a process that freezes or dies in one does.
type rig struct {
	*testing.T
	*Backend
}

func newRig(t *testing.T) rig {
	t.Parallel()
	r := rig{t, newBackend(t)}
	r.ok(r.Fence(t.Context(), claim(1)))
	return r
}

func claim(epoch int64) checkpoints.Claim { return checkpoints.Claim{Thread: 1, Epoch: epoch} }

func values(data string, seqs ...int64) (records []checkpoints.Record) {
	for _, seq := range seqs {
		records = append(records, checkpoints.Record{Seq: seq, Kind: checkpoints.KindValue, Data: []byte(data)})
	}
	return records
}

func (r rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) commit(epoch int64, data string, seqs ...int64) {
	r.Helper()
	r.ok(r.apply(r.Context(), change{claim: claim(epoch), records: values(data, seqs...)}))
}

func (r rig) now() view {
	r.Helper()
	v, err := r.view(r.Context(), 1)
	r.ok(err)
	return v
}

// abandon writes a change's documents, and never gets to the head.
func (r rig) abandon(v view, records []checkpoints.Record, remove ...int64) bson.ObjectID {
	r.Helper()
	id, next := bson.NewObjectID(), v.head
	next.Version++
	r.ok(v.markSwept(r.Context(), remove, id))
	_, err := r.records.InsertMany(r.Context(), documentsOf(records, next, id))
	r.ok(err)
	return id
}

// expect checks the data that reads give, oldest first, and how many documents are stored.
func (r rig) expect(want string, documents int64) {
	r.Helper()
	records, err := r.Find(r.Context(), 1, checkpoints.Filter{})
	r.ok(err)
	var got []string
	for _, record := range slices.Backward(records) {
		got = append(got, string(record.Data))
	}
	stored, err := r.records.CountDocuments(r.Context(), bson.M{})
	r.ok(err)
	if strings.Join(got, " ") != want || stored != documents {
		r.Fatalf("read %q from %d documents, want %q from %d", got, stored, want, documents)
	}
}

func TestAChangeThatWakesAfterATakeoverNeverCounts(t *testing.T) {
	r := newRig(t)
	r.commit(1, "kept", 1)
	stale := r.now()
	r.ok(r.Fence(t.Context(), claim(2)))
	for _, c := range []change{{records: values("stale", 2)}, {records: values("stale", 1), remove: []int64{1}}} {
		if done, err := r.try(t.Context(), stale, c); done || err != nil {
			t.Fatalf("done = %v, error = %v", done, err)
		}
		r.expect("kept", 1)
	}
	if err := r.Fence(t.Context(), claim(1)); !errors.Is(err, checkpoints.ErrFenced) {
		t.Errorf("an older claim: error = %v", err)
	}
}

func TestWhatADeadProcessLeftNeverCountsAndIsSweptUp(t *testing.T) {
	r := newRig(t)
	r.commit(1, "kept", 1)
	r.abandon(r.now(), values("lost", 1, 2), 1)
	r.ok(r.Fence(t.Context(), claim(2)))
	// Enough for the head to forget the earlier ones.
	for range maxChanges + 1 {
		r.commit(2, "later", 3)
	}
	r.expect("kept later", 4)
	r.ok(r.Sweep(t.Context(), claim(2), []int64{3}, nil))
	r.expect("kept", 1)
}

func TestADeletedThreadTurnsWritersAwayAndLeavesNothing(t *testing.T) {
	r := newRig(t)
	r.commit(1, "gone", 1)
	stale := r.now()
	r.ok(r.Delete(t.Context(), []int64{1}))
	if err := r.Fence(t.Context(), claim(2)); !errors.Is(err, checkpoints.ErrFenced) {
		t.Errorf("a claim: error = %v", err)
	}
	if done, err := r.try(t.Context(), stale, change{records: values("stale", 2)}); done || err != nil {
		t.Fatalf("done = %v, error = %v", done, err)
	}
	r.expect("", 0)

	r.abandon(stale, values("lost", 2))
	_, err := r.heads.UpdateByID(t.Context(), 1, bson.M{"$set": bson.M{"deleted": time.Now().Add(-2 * tombstoneTTL)}})
	r.ok(err)
	r.ok(r.Delete(t.Context(), []int64{2}))
	r.expect("", 0)
	if r.now().Thread != 0 {
		t.Error("the tombstone is still there")
	}
}

func TestTransferNoticesWhatDiffers(t *testing.T) {
	source := newRig(t)
	source.commit(1, "same", 2, 3)
	for name, there := range map[string][]checkpoints.Record{"altered": values("other", 2), "extra": values("same", 1)} {
		target := newBackend(t)
		source.ok(target.Fill(t.Context(), 1, there))
		if checkpoints.Transfer(t.Context(), source.Backend, target, 1) == nil {
			t.Errorf("a record that is %s went unnoticed", name)
		}
	}
}

func TestUnsafeURIsAreRefusedWithoutShowingThePassword(t *testing.T) {
	for uri, want := range map[string]string{
		"mongodb://u:hunter2@127.0.0.1:1":                 "must name a database",
		"mongodb://u:hunter2@127.0.0.1:1/d?w=1":           "w=majority",
		"mongodb://u:hunter2@127.0.0.1:1/d?journal=false": "journal=true",
		"mongodb://u:hunter2@127.0.0.1:port/d":            "read the MongoDB URI",
	} {
		if _, err := Open(t.Context(), uri); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: error = %v, want one with %q", uri, err, want)
		}
	}
}

func TestNoCommitSharesItsPlaceWithADocumentWhoseSequenceIsDamaged(t *testing.T) {
	r := newRig(t)
	r.commit(1, "stray", seq(1, 2))
	_, err := r.records.UpdateOne(t.Context(), bson.M{}, bson.M{"$set": bson.M{"seq": seq(3, 2)}})
	r.ok(err)
	r.ok(r.Fence(t.Context(), claim(3)))
	r.commit(3, "before", seq(3, 1))
	if err := r.apply(t.Context(), change{claim: claim(3), records: values("same", seq(3, 2))}); !errors.Is(err, checkpoints.ErrSecondWriter) {
		t.Errorf("error = %v", err)
	}
	r.expect("before stray", 2)
}
