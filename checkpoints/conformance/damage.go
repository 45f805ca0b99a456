package conformance

import (
	"slices"
	"strings"

	"github.com/cairn-server/cairn/checkpoints"
)

// tamper changes records directly in the backend, without the saver.
func (t *thread) tamper(remove []int64, replace ...checkpoints.Record) {
	t.Helper()
	t.ok(t.Backend.Sweep(t.Context(), checkpoints.Claim{Thread: t.key, Epoch: t.epoch}, remove, replace))
}

var tamperings = map[string]func(t *thread, victim, other checkpoints.Record){
	"flipped bit": func(t *thread, victim, _ checkpoints.Record) {
		victim.Data[len(victim.Data)/2] ^= 1
		t.tamper(nil, victim)
	},
	"flipped version": func(t *thread, victim, _ checkpoints.Record) {
		victim.Data[0] ^= 2
		t.tamper(nil, victim)
	},
	"truncated": func(t *thread, victim, _ checkpoints.Record) {
		victim.Data = victim.Data[:len(victim.Data)-1]
		t.tamper(nil, victim)
	},
	"emptied": func(t *thread, victim, _ checkpoints.Record) {
		victim.Data = []byte{}
		t.tamper(nil, victim)
	},
	"swapped": func(t *thread, victim, other checkpoints.Record) {
		victim.Data, other.Data = other.Data, victim.Data
		t.tamper(nil, victim, other)
	},
	"its own base": func(t *thread, victim, _ checkpoints.Record) {
		victim.Base = victim.Seq
		t.tamper(nil, victim)
	},
	"missing": func(t *thread, victim, _ checkpoints.Record) { t.tamper([]int64{victim.Seq}) },
}

func damage(t *thread) {
	key := t.key
	for _, target := range []struct {
		name  string
		kind  checkpoints.Kind
		index int
	}{
		{"checkpoint", checkpoints.KindCheckpoint, 1},
		{"task writes", checkpoints.KindWrites, 1},
		{"base", checkpoints.KindValue, 0},
		{"delta", checkpoints.KindValue, 1},
	} {
		for name, corrupt := range tamperings {
			if name == "missing" && target.kind != checkpoints.KindValue {
				continue
			}
			key++
			t.sub(target.name+" "+name, key, func(t *thread) {
				first, head, list := t.newID().String(), t.newID().String(), t.noise(5000)
				s := t.begin()
				s.put("", first, "", channels{"list": value(list)})
				s.write("", first, output("a", 0, "pay", text("100")))
				s.put("", head, first, channels{"list": value(list, []byte("more"))})
				s.write("", head, output("a", 0, "pay", text("900")))
				state := s.render(slices.Concat(list, []byte("more")), nil)
				s.end()
				records := t.records(target.kind)
				corrupt(t, records[target.index], records[1-target.index])

				_, err := t.reader().Get(t.Context(), "", "")
				t.fails("get", err, checkpoints.ErrDamaged)
				if !strings.Contains(err.Error(), head) {
					t.Errorf("%q does not name checkpoint %s", err, head)
				}
				_, err = t.reader().List(t.Context(), checkpoints.Query{})
				t.fails("list", err, checkpoints.ErrDamaged)
				if target.kind == checkpoints.KindValue {
					_, err = t.reader().State(t.Context(), state)
					t.fails("state", err, checkpoints.ErrDamaged)
				}
			})
		}
	}

	state := t.begin().render([]byte(`{"pay":100}`), nil)
	state[5] ^= 1
	_, err := t.reader().State(t.Context(), state)
	t.fails("inline state", err, checkpoints.ErrDamaged)
}

func damagedValueIsNeverABase(t *thread) {
	list := t.noise(20_000)
	s := t.begin()
	s.put("", "1", "", channels{"list": value(list)})
	state := s.render(list, nil)
	s.end()
	victim := t.records(checkpoints.KindValue)[0]
	victim.Data[100] ^= 1
	t.tamper(nil, victim)

	s = t.begin()
	state = s.render(list, state)
	s.put("", "2", "1", channels{"list": value(list, []byte("more"))})
	t.equal("list", t.get(s, "", "2").Channels["list"], value(list, []byte("more")))
	t.ok(s.Prune(t.Context(), 1, state))
	document, err := s.State(t.Context(), state)
	t.ok(err)
	t.equal("state", document, list)
	t.equal("after pruning the damage away", t.ids(checkpoints.Query{}), []string{"2"})
}
