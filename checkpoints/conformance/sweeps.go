package conformance

import (
	"bytes"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
)

// holds reports whether any record contains part of noise, which compression leaves as it is.
func (t *thread) holds(noise []byte) bool {
	return slices.ContainsFunc(t.records(), func(r checkpoints.Record) bool { return bytes.Contains(r.Data, noise[500:532]) })
}

func sweepsErase(t *thread) {
	shared, secret := t.noise(20_000), t.noise(3000)
	fill := func(t *thread) (runs []uuid.UUID) {
		for _, step := range []struct {
			id, parent string
			list       checkpoints.Value
		}{{"1", "", value(shared, secret)}, {"2", "1", value(shared)}} {
			s := t.begin()
			s.put("", step.id, step.parent, channels{"list": step.list})
			s.end()
			runs = append(runs, s.run)
		}
		t.equal("the secret is stored", t.holds(secret), true)
		t.equal("the survivor is a delta", t.records(checkpoints.KindValue)[1].Base != 0, true)
		return runs
	}
	check := func(t *thread) {
		t.equal("the secret is stored", t.holds(secret), false)
		t.equal("survivor", t.get(t.reader(), "", "").Channels["list"], value(shared))
	}
	t.sub("prune", 2, func(t *thread) {
		fill(t)
		t.ok(t.begin().Prune(t.Context(), 1, nil))
		check(t)
		t.ok(t.begin().Prune(t.Context(), 0, nil))
		t.equal("usage", t.usage(), checkpoints.Usage{})
	})
	t.sub("latest copy", 3, func(t *thread) {
		fill(t)
		t.ok(t.saver.Copy(t.Context(), t.key, 4, t.epoch, nil, true))
		check(t.sibling(4))
	})
	t.sub("rollback", 5, func(t *thread) {
		runs := fill(t)
		t.ok(t.begin().DeleteRuns(t.Context(), runs[:1], nil))
		check(t)
	})
	t.sub("writes beside a DeltaChannel's", 7, func(t *thread) {
		s := t.begin()
		s.put("", "1", "", nil)
		t.ok(s.PutWrites(t.Context(), "", "1", []checkpoints.Write{
			{TaskID: "task", Index: 0, Channel: "log", Value: value(shared)},
			{TaskID: "task", Index: 1, Channel: "other", Value: value(secret)},
		}))
		metadata := []byte(`{"counters_since_delta_snapshot":{"log":[1,1]}}`)
		t.ok(s.Put(t.Context(), checkpoints.Checkpoint{ID: "2", ParentID: "1", Metadata: metadata}, nil))
		s.end()
		t.equal("the secret is stored", t.holds(secret), true)
		t.ok(t.begin().Prune(t.Context(), 1, nil))
		t.equal("the secret is stored", t.holds(secret), false)
		history, err := t.reader().ChannelHistory(t.Context(), "", "2", []string{"log"})
		t.ok(err)
		t.equal("writes of the channel", len(history["log"].Writes), 1)
		t.equal("its value", history["log"].Writes[0].Value, value(shared))
	})
	t.sub("rollback of the last user of an older value", 6, func(t *thread) {
		first := t.begin()
		first.put("", "1", "", channels{"a": value(secret)})
		first.end()
		second := t.begin()
		second.put("", "2", "1", nil, "a")
		second.end()
		for _, run := range []uuid.UUID{first.run, second.run} {
			t.equal("the secret is stored", t.holds(secret), true)
			t.ok(t.begin().DeleteRuns(t.Context(), []uuid.UUID{run}, nil))
		}
		t.equal("usage", t.usage(), checkpoints.Usage{})
	})
}

func rollbackReadsLittle(t *thread) {
	c := newChat(t)
	c.turns(19, c.plainTurn)
	before, state := t.usage(), c.state
	c.turns(1, c.plainTurn)
	spy := t.spy()
	t.ok(t.begin().DeleteRuns(t.Context(), []uuid.UUID{c.s.run}, state))
	t.equal("usage", t.usage(), before)
	if read := spy.recordsRead.Load(); read > 40 {
		t.Errorf("rolling back one turn of 20 read %d records", read)
	}
}

func readRacingASweep(t *thread) {
	direct := *t
	spy := t.spy()
	// advance stores a new head with a child, and prunes what came before.
	advance := func(id string) checkpoints.Value {
		list := value(t.noise(3000))
		s := direct.begin()
		s.put("", id+"-seed", "", channels{"log": list})
		t.ok(s.Put(t.Context(), checkpoints.Checkpoint{ID: id, ParentID: id + "-seed", Metadata: needsHistory, Channels: channels{"list": list}}, nil))
		t.ok(s.Prune(t.Context(), 1, nil))
		return list
	}
	want := advance("1")
	spy.afterPage = func() { want = advance("2") }
	got := t.get(t.reader(), "", "")
	t.equal("list", got.Channels["list"], want)

	spy.afterPage = func() { want = advance("3") }
	histories, err := t.reader().ChannelHistory(t.Context(), "", "", []string{"log"})
	t.ok(err)
	t.equal("seed", histories["log"].Seed, &want)
}
