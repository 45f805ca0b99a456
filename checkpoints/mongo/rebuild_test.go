package mongo

import (
	"errors"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/cairn-server/cairn/checkpoints"
)

func seq(epoch, number int64) int64 { return epoch<<32 + number }

// eventful leaves settled and listed changes, a sweep, and the remains of a commit and a sweep whose processes died.
func (r rig) eventful() {
	r.Helper()
	r.commit(1, "old", seq(1, 1), seq(1, 2))
	r.ok(r.Sweep(r.Context(), claim(1), []int64{seq(1, 1)}, values("swept", seq(1, 2))))
	r.abandon(r.now(), values("lost", seq(1, 3), seq(1, 4)))
	r.ok(r.Fence(r.Context(), claim(2)))
	r.commit(2, "listed", seq(2, 1))
	r.abandon(r.now(), values("lost", seq(2, 1)), seq(1, 2), seq(2, 1))
	r.expect("swept listed", 5)
}

func (r rig) expectAudit(problem string) {
	r.Helper()
	found, err := r.Audit(r.Context(), 1)
	r.ok(err)
	if problem == "" && len(found) > 0 || problem != "" && (len(found) != 1 || found[0].Problem != problem) {
		r.Fatalf("the audit found %+v, want the problem %q", found, problem)
	}
}

func (r rig) loseHead() {
	r.Helper()
	_, err := r.heads.DeleteOne(r.Context(), bson.M{"_id": 1})
	r.ok(err)
}

// settleOne is a settling that is cut short after one of the documents with this data.
func (r rig) settleOne(data string) {
	r.Helper()
	_, err := r.records.UpdateOne(r.Context(), bson.M{"data": []byte(data)}, bson.M{"$rename": bson.M{"change": "settled"}})
	r.ok(err)
}

func TestADamagedHeadIsReportedAndRebuilt(t *testing.T) {
	set := func(field string, value any) bson.M { return bson.M{"$set": bson.M{field: value}} }
	flip := func(field string, bit int64) bson.M { return bson.M{"$bit": bson.M{field: bson.M{"xor": bit}}} }
	for name, update := range map[string]bson.M{
		"missing":           nil,
		"epoch":             flip("epoch", 1<<40),
		"version":           flip("version", 2),
		"from":              flip("from", 1<<40),
		"last":              flip("last", 1<<33),
		"a change lost":     {"$pop": bson.M{"changes": 1}},
		"sweep":             set("sweep", bson.NewObjectID()),
		"seal":              set("seal", []byte("other")),
		"no seal":           {"$unset": bson.M{"seal": ""}},
		"text for a number": set("version", "three"),
		"a query as a seal": {"$set": bson.M{"seal": bson.M{"$ne": 1}}},
		"a false tombstone": set("deleted", "yes"),
		"a date of death":   set("deleted", time.Now().Add(-2*tombstoneTTL)),
		"a null tombstone":  {"$set": bson.M{"deleted": nil}, "$inc": bson.M{"version": 1}},
	} {
		t.Run(name, func(t *testing.T) {
			r, problem := newRig(t), "altered"
			r.eventful()
			r.expectAudit("")
			if update == nil {
				problem = "missing"
				r.loseHead()
			} else {
				_, err := r.heads.UpdateByID(t.Context(), 1, update)
				r.ok(err)
			}
			// This clears old tombstones away.
			r.ok(r.Delete(t.Context(), []int64{2}))
			r.expect("swept listed", 5)
			r.expectAudit(problem)
			if err := r.apply(t.Context(), change{claim: claim(1), records: values("stale", seq(1, 5))}); !errors.Is(err, checkpoints.ErrFenced) {
				t.Fatalf("a stale commit: error = %v", err)
			}

			r.ok(r.Fence(t.Context(), claim(3)))
			r.expectAudit("")
			r.commit(3, "next", seq(3, 1), seq(3, 2))
			r.expect("swept listed next next", 7)
			r.ok(r.Sweep(t.Context(), claim(3), []int64{seq(3, 2)}, nil))
			r.expect("swept listed next", 3)
		})
	}
}

func TestAnotherThreadsHeadIsNotBelieved(t *testing.T) {
	r := newRig(t)
	r.eventful()
	other := head{Thread: 2, Epoch: 9}.sealed()
	other.Thread = 1
	_, err := r.heads.ReplaceOne(t.Context(), bson.M{"_id": 1}, other)
	r.ok(err)
	r.expect("swept listed", 5)
	r.expectAudit("altered")
}

func TestARebuildDoesNotTakeItsEpochFromAnImpossibleSequence(t *testing.T) {
	r := newRig(t)
	r.commit(1, "kept", seq(1, 1), seq(1, 2))
	_, err := r.records.UpdateOne(t.Context(), bson.M{"seq": seq(1, 2)}, bson.M{"$set": bson.M{"seq": seq(1<<28, 2)}})
	r.ok(err)
	r.loseHead()
	r.ok(r.Fence(t.Context(), claim(2)))
	r.expect("kept kept", 2)
}

func TestARebuildKeepsTheEpochOfAnImportedThreadThatWentOn(t *testing.T) {
	const epoch = checkpoints.LastImportedEpoch + 1
	r := newRig(t)
	r.ok(r.Fence(t.Context(), claim(epoch)))
	r.commit(epoch, "kept", seq(epoch, 1))
	r.loseHead()
	if err := r.Fence(t.Context(), claim(epoch-1)); !errors.Is(err, checkpoints.AheadError{Epoch: epoch}) {
		t.Errorf("error = %#v", err)
	}
}

func TestAWriterGoesOnWhenItsHeadIsLost(t *testing.T) {
	r := newRig(t)
	r.commit(1, "before", seq(1, 1))
	r.loseHead()
	r.commit(1, "after", seq(1, 2))
	r.expect("before after", 2)
	r.expectAudit("")
}

func TestARebuildKeepsACommitThatWasHalfSettled(t *testing.T) {
	r := newRig(t)
	r.abandon(r.now(), values("lost", seq(1, 1), seq(1, 2), seq(1, 3)))
	r.commit(1, "kept", seq(1, 1), seq(1, 2), seq(1, 3))
	r.settleOne("kept")
	r.loseHead()
	r.expect("kept kept kept", 6)
}

func TestARebuildKeepsASweepWhoseProcessDiedAfterItTookEffect(t *testing.T) {
	swept := func(t *testing.T) rig {
		r := newRig(t)
		r.commit(1, "old", seq(1, 1), seq(1, 2), seq(1, 3))
		v := r.now()
		r.ok(v.settle(t.Context()))
		id := r.abandon(v, values("kept", seq(1, 2)), seq(1, 1), seq(1, 2), seq(1, 3))
		next := v.head
		next.Version, next.Sweep, next.Changes = v.Version+1, id, []bson.ObjectID{id}
		_, err := r.advance(t.Context(), v, next)
		r.ok(err)
		r.expect("kept", 4)
		return r
	}
	t.Run("before it erased", func(t *testing.T) {
		r := swept(t)
		r.commit(1, "later", seq(1, 4))
		r.loseHead()
		r.expect("kept later", 2)
	})
	t.Run("while it erased", func(t *testing.T) {
		r := swept(t)
		r.settleOne("kept")
		r.ok(r.now().erase(t.Context(), bson.M{"seq": seq(1, 2), "swept": present}))
		r.loseHead()
		r.expect("kept", 3)
		r.commit(1, "later", seq(1, 4))
		r.expect("kept later", 2)
	})
}

func TestAChangeThatARebuildHasCountedIsNotWithdrawn(t *testing.T) {
	r := newRig(t)
	stale := r.now()
	id := r.abandon(stale, values("counted", seq(1, 1)))
	r.loseHead()
	r.ok(r.Fence(t.Context(), claim(2)))
	r.ok(r.withdraw(t.Context(), stale.head, id))
	r.expect("counted", 1)
}

func TestAClaimIsToldHowFarTheThreadHasCome(t *testing.T) {
	r := newRig(t)
	r.ok(r.Fence(t.Context(), claim(5)))
	// As when the first answer was lost.
	r.ok(r.Fence(t.Context(), claim(5)))
	r.commit(5, "kept", seq(5, 1))
	for _, epoch := range []int64{2, 5} {
		if err := r.Fence(t.Context(), claim(epoch)); !errors.Is(err, checkpoints.AheadError{Epoch: 5}) {
			t.Errorf("claim %d: error = %#v", epoch, err)
		}
	}
}
