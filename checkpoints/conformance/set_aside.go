package conformance

import (
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
)

// fourTurns stores checkpoints 1 to 4, each with a value and two task writes of its own. None needs its ancestors.
func (t *thread) fourTurns() (state checkpoints.StateRef) {
	parent := ""
	for _, id := range []string{"1", "2", "3", "4"} {
		s := t.resume(state)
		s.put("", id, parent, channels{"file": value(t.noise(2000)), "log": text("up to " + id)})
		s.write("", id, output("a", 0, "result", value(t.noise(2000))))
		s.write("", id, output("b", 0, "log", text("after "+id)))
		state, parent = s.render(t.noise(2000), state), id
		s.end()
	}
	return state
}

func (t *thread) flip(kind checkpoints.Kind, index int) {
	victim := t.records(kind)[index]
	corruptions["flipped bit"](&victim, nil)
	t.tamper(nil, victim)
}

func (t *thread) setDamageAside(state checkpoints.StateRef) {
	t.Helper()
	s := t.resume(state)
	t.equal("the head has changed", s.restore("").Changed, false)
	s.end()
	t.intact(state)
}

func oldDamageIsSetAside(t *thread) {
	for i, tc := range []struct {
		name   string
		kind   checkpoints.Kind
		index  int
		listed []string
	}{
		{"a checkpoint", checkpoints.KindCheckpoint, 1, []string{"4", "3", "1"}},
		{"task writes", checkpoints.KindWrites, 2, []string{"4", "3", "2", "1"}},
		{"a channel's value", checkpoints.KindValue, 3, []string{"4", "3", "1"}},
		{"a task's value", checkpoints.KindValue, 4, []string{"4", "3", "2", "1"}},
		{"an old rendered state", checkpoints.KindValue, 5, []string{"4", "3", "2", "1"}},
		{"a ledger", checkpoints.KindLedger, 1, []string{"4", "3", "2", "1"}},
	} {
		t.sub(tc.name, int64(i+1), func(t *thread) {
			state := t.fourTurns()
			t.flip(tc.kind, tc.index)
			found := t.verify(state).Damage
			t.equal("damaged records", len(found), 1)
			t.setDamageAside(state)
			t.equal("set aside", t.verify(state).SetAside, found)
			t.equal("listed", t.ids(checkpoints.Query{}), tc.listed)

			stored := len(t.records())
			t.setDamageAside(state)
			t.equal("records after a second restore", len(t.records()), stored)

			s := t.resume(state)
			s.put("", "5", "4", nil, "file")
			t.ok(s.DeleteRuns(t.Context(), []uuid.UUID{s.run}, state))
			t.intact(state)

			t.ok(t.begin().Prune(t.Context(), 10, state))
			t.intact(state)
			t.equal("set aside after a prune", len(t.verify(state).SetAside), 0)
			t.equal("listed after a prune", t.ids(checkpoints.Query{}), tc.listed)
		})
	}
}

// The first child has seen its parent's write to the DeltaChannel. A fork after the restore has not.
func aForkIgnoresWritesThatWereSetAside(t *thread) {
	state := t.fourTurns()
	s := t.resume(state)
	s.turn("before", "2", nil)
	state = s.render([]byte("{}"), state)
	s.end()
	t.flip(checkpoints.KindValue, 4)
	t.setDamageAside(state)
	t.equal("writes that are shown", len(t.get(t.reader(), "", "2").Writes), 0)

	s = t.resume(state)
	s.turn("after", "2", nil)
	state = s.render([]byte("{}"), state)
	s.end()
	for range 2 {
		t.intact(state)
		for id, want := range map[string][]checkpoints.Value{"before": {text("after 2")}, "after": nil} {
			seen, err := t.view(t.reader(), id)
			t.ok(err)
			t.equal("the DeltaChannel of "+id, seen.Log, want)
		}
		t.ok(t.begin().Prune(t.Context(), 10, state))
	}
}

func newDamageShowsBesideOld(t *thread) {
	state := t.fourTurns()
	t.flip(checkpoints.KindCheckpoint, 0)
	t.setDamageAside(state)
	t.flip(checkpoints.KindCheckpoint, 2)
	report := t.verify(state)
	t.equal("damage", []int{len(report.Damage), len(report.SetAside)}, []int{1, 1})
	t.equal("unreadable", report.Unreadable, []string{"3"})
	t.setDamageAside(state)

	// The restore cannot make a rendered state, so that damage stays open until its caller has stored another.
	t.flip(checkpoints.KindValue, 11)
	s := t.resume(state)
	s.restore("")
	t.ok(s.Flush(t.Context()))
	t.equal("the thread passes for sound", len(t.verify(state).Damage) == 0, false)
	state = s.render([]byte("{}"), state)
	s.end()
	t.intact(state)
}

func pagesAddUpToTheList(t *thread) {
	s, large := t.begin(), slices.Repeat(t.noise(1<<10), 1<<10)
	for i := range 80 {
		changed := channels{"step": text(fmt.Sprint(i))}
		if i%8 == 0 {
			changed["large"] = value(large, t.noise(10))
		}
		s.put("", fmt.Sprintf("%02d", i), "", changed)
	}
	s.end()
	for _, query := range []checkpoints.Query{{}, {Limit: 65}, {Limit: 80}, {Before: "70", Limit: 66}, {Before: "75x"}, {ID: "08"}} {
		var ids []string
		for tuple, err := range checkpoints.Each(t.Context(), t.reader(), query) {
			t.ok(err)
			ids = append(ids, tuple.ID)
		}
		t.equal(fmt.Sprintf("%+v", query), ids, t.ids(query))
	}

	pages := checkpoints.NewPager(t.reader(), checkpoints.Query{})
	first, err := pages.Next(t.Context())
	t.ok(err)
	t.equal("checkpoints that fit the first page", len(first), 31)
	t.ok(t.begin().Prune(t.Context(), 1, nil))
	_, err = pages.Next(t.Context())
	t.equal("a list that a prune has cut short is refused", fault.Is(err, fault.Conflict), true)
}
