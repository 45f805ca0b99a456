package conformance

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
)

func (t *thread) verify(state checkpoints.StateRef) checkpoints.Report {
	t.Helper()
	report, err := t.saver.Verify(t.Context(), t.key, state)
	t.ok(err)
	return report
}

func (t *thread) intact(state checkpoints.StateRef) {
	t.Helper()
	report := t.verify(state)
	t.equal("damage", report.Damage, []checkpoints.Damage(nil))
	t.equal("the head is intact", report.HeadIntact, true)
}

// resume is begin as the server does it, with what the thread's row knows.
func (t *thread) resume(state checkpoints.StateRef) session {
	s := t.begin()
	checkpoints.WithExpectedState(s.Writer, state)
	return s
}

func (s session) restore(id string) checkpoints.Restored {
	s.t.Helper()
	restored, err := s.Restore(s.t.Context(), checkpoints.Restore{Reason: checkpoints.RestoreOnRequest, CheckpointID: id})
	s.t.ok(err)
	return restored
}

// turn stores a root checkpoint with a list that has grown, and a task's write to the DeltaChannel on it.
func (s session) turn(id, parent string, list []byte) {
	s.t.Helper()
	s.t.ok(s.Put(s.t.Context(), checkpoints.Checkpoint{ID: id, ParentID: parent, Metadata: needsHistory, Channels: channels{"list": value(list)}}, nil))
	s.write("", id, output("task", 0, "log", text("after "+id)))
}

// view is all that a run reads when it goes on from a root checkpoint.
type view struct {
	ID       string
	Channels channels
	Log      []checkpoints.Value
	Writes   int
	Memo     channels
}

func (t *thread) view(from checkpoints.Reader, id string) (v view, err error) {
	root, err := from.Get(t.Context(), "", id)
	if err != nil || root == nil {
		return v, err
	}
	v = view{ID: root.ID, Channels: root.Channels, Writes: len(root.Writes)}
	histories, err := from.ChannelHistory(t.Context(), "", root.ID, []string{"log"})
	if err != nil {
		return v, err
	}
	for _, write := range histories["log"].Writes {
		v.Log = append(v.Log, write.Value)
	}
	memo, err := from.Get(t.Context(), "memo", "")
	if memo != nil {
		v.Memo = memo.Channels
	}
	return v, err
}

// corruptions alter records, or remove them by setting their kind to 0.
var corruptions = map[string]func(victim, other *checkpoints.Record){
	"flipped bit": func(victim, _ *checkpoints.Record) {
		victim.Data = slices.Clone(victim.Data)
		victim.Data[len(victim.Data)/2] ^= 1
	},
	"truncated":               func(victim, _ *checkpoints.Record) { victim.Data = victim.Data[:len(victim.Data)/2] },
	"missing":                 func(victim, _ *checkpoints.Record) { victim.Kind = 0 },
	"swapped":                 func(victim, other *checkpoints.Record) { victim.Data, other.Data = other.Data, victim.Data },
	"moved beyond all claims": func(victim, _ *checkpoints.Record) { victim.Seq |= 1 << 60 },
	"moved below all claims":  func(victim, _ *checkpoints.Record) { victim.Seq |= math.MinInt64 },
	"hidden from queries": func(victim, _ *checkpoints.Record) {
		switch victim.Kind {
		case checkpoints.KindCheckpoint:
			victim.Retired = 1
		case checkpoints.KindWrites:
			victim.Checkpoint[15] ^= 1
		default:
			victim.Seq ^= 1 << 20
		}
	},
}

// everyRecordIsAccountedFor corrupts each record of a thread's last turn in every way, and those of
// the turn before in three ways.
func everyRecordIsAccountedFor(t *thread) {
	list, truth := t.noise(5000), map[string]view{}
	var state checkpoints.StateRef
	var head string
	for turn := range 3 {
		s, parent := t.resume(state), head
		head = t.newID().String()
		list = append(list, t.noise(100)...)
		s.put("memo", t.newID().String(), "", channels{"turn": text(fmt.Sprint(turn))})
		s.turn(head, parent, list)
		state = s.render(append([]byte("rendered"), list...), state)
		s.end()
		seen, err := t.view(t.reader(), "")
		t.ok(err)
		truth[head] = seen
	}
	t.intact(state)
	sound, key := t.records(), t.key
	for i, victim := range sound {
		for name, corrupt := range corruptions {
			if turn := victim.Seq >> 32; turn == 1 || turn == 2 && !slices.Contains([]string{"missing", "flipped bit", "moved beyond all claims"}, name) {
				continue
			}
			records := slices.Clone(sound)
			other := slices.IndexFunc(records, func(r checkpoints.Record) bool { return r.Kind == victim.Kind && r.Seq>>32 == 5-victim.Seq>>32 })
			corrupt(&records[i], &records[other])
			corrupted := records[i]
			key++
			t.sub(fmt.Sprintf("record %d of kind %d %s", i, victim.Kind, name), key, func(t *thread) {
				t.epoch = 3
				t.ok(t.Backend.Fill(t.Context(), t.key, slices.DeleteFunc(records, func(r checkpoints.Record) bool { return r.Kind == 0 })))
				t.checkRecovery(corrupted, state, truth, head)
			})
		}
	}
}

func (t *thread) checkRecovery(victim checkpoints.Record, state checkpoints.StateRef, truth map[string]view, head string) {
	report := t.verify(state)
	if !slices.ContainsFunc(report.Damage, func(d checkpoints.Damage) bool { return d.Record == victim.Seq }) {
		t.Fatalf("record %d is not among %+v", victim.Seq, report.Damage)
	}
	seen, err := t.view(checkpoints.WithExpectedState(t.reader(), state), "")
	if !errors.Is(err, checkpoints.ErrDamaged) {
		t.ok(err)
		t.equal("what is served", seen, truth[head])
	}
	t.equal("the head is intact", report.HeadIntact, err == nil)

	s := t.resume(state)
	restored := s.restore("")
	t.equal("restored", restored, checkpoints.Restored{Changed: !report.HeadIntact, Head: report.NewestIntact, PreviousHead: report.Head})
	want := truth[restored.Head]
	if restored.Changed {
		want.Writes = 0
	}
	seen, err = t.view(s, "")
	t.ok(err)
	t.equal("after the restore", seen, want)

	s.turn("next", restored.Head, t.noise(50))
	state = s.render([]byte("{}"), state)
	s.end()
	t.intact(state)
	listed := t.ids(checkpoints.Query{Namespace: new("")})
	t.equal("newest listed", listed[0], "next")
	for id := range truth {
		if !slices.Contains(listed, id) && !slices.Contains(report.Unreadable, id) {
			t.Fatalf("checkpoint %s is intact, and no longer listed", id)
		}
	}
	if !restored.Changed {
		want.Log = append(want.Log, text("after "+head))
	}
	t.ok(t.begin().Prune(t.Context(), 1, state))
	t.intact(state)
	seen, err = t.view(t.reader(), "")
	t.ok(err)
	t.equal("the DeltaChannel after a prune", seen.Log, want.Log)
}

// An attempt that dies stores no ledger, so the next one must list its records too.
func unsettledRecordsAreListedLater(t *thread) {
	dead := t.begin()
	dead.turn("1", "", nil)
	dead.end()
	s := t.begin()
	s.turn("2", "1", nil)
	state := s.render([]byte("{}"), nil)
	s.end()
	t.tamper([]int64{t.records(checkpoints.KindWrites)[0].Seq})
	_, err := t.view(t.reader(), "")
	t.fails("a DeltaChannel without one of its writes", err, checkpoints.ErrDamaged)
	t.equal("unreadable", t.verify(state).Unreadable, []string{"2", "1"})
}

func lostRunsAreNoticed(t *thread) {
	var state checkpoints.StateRef
	for i, id := range []string{"1", "2", "3"} {
		s := t.resume(state)
		s.turn(id, []string{"", "1", "2"}[i], nil)
		state = s.render([]byte("{}"), state)
		s.end()
	}
	sound := t.records()
	for epoch, intact := range map[int64]string{2: "1", 3: "2"} {
		t.sub(fmt.Sprint("run ", epoch), epoch, func(t *thread) {
			t.epoch = 3
			t.ok(t.Backend.Fill(t.Context(), t.key, slices.DeleteFunc(slices.Clone(sound), func(r checkpoints.Record) bool { return r.Seq>>32 == epoch })))
			_, err := t.view(checkpoints.WithExpectedState(t.reader(), state), "")
			t.fails("read", err, checkpoints.ErrDamaged)
			t.fails("prune", t.begin().Prune(t.Context(), 1, state), checkpoints.ErrDamaged)
			t.equal("newest intact", t.verify(state).NewestIntact, intact)
		})
	}
}

func restoredThreadCanRollBack(t *thread) {
	state := t.twoTurns()
	victim := t.records(checkpoints.KindWrites)[0]
	victim.Data = victim.Data[1:]
	t.tamper(nil, victim)
	s := t.resume(state)
	t.equal("restored", s.restore("").Head, "1")
	s.end()

	s = t.resume(state)
	s.turn("3", "1", nil)
	t.ok(s.DeleteRuns(t.Context(), []uuid.UUID{s.run}, state))
	t.equal("checkpoints", t.ids(checkpoints.Query{}), []string{"1"})
	t.intact(state)
	t.equal("records set aside", len(t.verify(state).SetAside), 1)
}

// The step has no interrupt, as when a task has failed. A mend builds on all that came before it.
func aRestoreKeepsAMend(t *thread) {
	s := t.begin()
	s.put("", "1", "", channels{"count": text("one")})
	s.write("", "1", output("note", 0, "__cairn_upgrade__", text("noted")), output("side", 0, "count", text("two")))
	s.end()
	s = t.begin()
	s.write("", "1", output("mend", 0, "__cairn_mend__", text("three")))
	s.end()
	s = t.begin()
	s.write("", "1", output("later", 0, "count", text("four")))
	s.put("", "2", "1", channels{"count": text("four")})
	s.end()

	for range 2 {
		s = t.begin()
		s.restore("1")
		s.end()
		var writers []string
		for _, write := range t.get(t.reader(), "", "").Writes {
			writers = append(writers, write.TaskID)
		}
		t.equal("writers", writers, []string{"mend", "note", "side"})
	}
}

// restoreAny ends a random history: whichever checkpoint is restored, none reads differently, even after a prune.
func (p *player) restoreAny() {
	roots := slices.DeleteFunc(p.visible(), func(c *modelCheckpoint) bool { return c.Namespace != "" })
	if len(roots) == 0 {
		return
	}
	same := func(c *modelCheckpoint) {
		p.equal("channels of "+c.ID, p.get(p.reader(), "", c.ID).Channels, c.Channels)
		if _, has := c.Channels["log"]; !has {
			histories, err := p.reader().ChannelHistory(p.Context(), "", c.ID, []string{"log"})
			p.ok(err)
			p.equal("history of "+c.ID, histories["log"], c.history)
		}
	}
	var chosen *modelCheckpoint
	for range 3 {
		chosen = pick(p, roots...)
		s := p.resume(p.state)
		s.restore(chosen.ID)
		s.end()
		p.equal("head", p.get(p.reader(), "", "").ID, chosen.ID)
		p.intact(p.state)
	}
	for _, c := range roots {
		same(c)
	}
	p.ok(p.begin().Prune(p.Context(), 1, p.state))
	same(chosen)
	p.intact(p.state)
}
