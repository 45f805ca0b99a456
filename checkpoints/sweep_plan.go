package checkpoints

import (
	"cmp"
	"errors"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// marks says which of a thread's checkpoints and task writes survive a sweep. Records are decoded
// only where necessary, so that most damage can be pruned away.
type marks struct {
	sealer      *sealer
	groups      groups
	ledgerIndex *ledgerIndex
	// kept stay as they are.
	kept map[*entry]bool
	// needed has the records that the survivors' DeltaChannels are rebuilt from, each with the
	// names of those channels.
	needed map[*entry][]string
}

func (s *sealer) newMarks(records []Record, ledgerIndex *ledgerIndex) *marks {
	m := &marks{sealer: s, groups: groups{}.add(records), ledgerIndex: ledgerIndex, kept: map[*entry]bool{}, needed: map[*entry][]string{}}
	for _, g := range m.groups {
		ledgerIndex.markSetAside(g)
	}
	return m
}

func (m *marks) keep(g *group) {
	m.kept[g.current()] = true
	_ = m.sealer.decode(g.current()) // trace reports a failure
	for _, record := range g.visibleWrites() {
		if record.Retired == 0 {
			m.kept[record] = true
		}
	}
}

// keepNewest marks the newest count root checkpoints, and the subgraph checkpoints that a run from
// them may continue.
func (m *marks) keepNewest(count int) error {
	if count == 0 {
		return nil
	}
	readable := slices.DeleteFunc(m.groups.newestFirst(), func(g *group) bool { return g.setAside })
	if err := m.ledgerIndex.checkHead(headOf(readable)); err != nil {
		return err
	}
	roots := map[Key]bool{}
	var nested []*group
	for _, g := range readable {
		if checkpoint := g.current(); checkpoint.Namespace != rootNamespace {
			nested = append(nested, g)
		} else if len(roots) < count {
			roots[checkpoint.Checkpoint] = true
			m.keep(g)
		}
	}
	return m.keepSubgraphs(nested, roots)
}

// keepSubgraphs marks the checkpoints in nested, which is newest first, that a run from one of the
// roots may continue. A damaged checkpoint's root is unknown, so it is removed only if the others
// in its namespace show that it would have been. Otherwise it is an error.
func (m *marks) keepSubgraphs(nested []*group, roots map[Key]bool) error {
	seen, goesBelow := map[Key]bool{}, map[Key]int64{}
	var unread []*entry
	for _, g := range nested {
		checkpoint := g.current()
		namespace, newest := checkpoint.Namespace, !seen[checkpoint.Namespace]
		seen[namespace] = true
		if err := m.sealer.decodeAll(checkpoint); errors.Is(err, ErrDamaged) {
			unread = append(unread, checkpoint)
			continue
		} else if err != nil {
			return err
		}
		root := checkpoint.root()
		switch outlivesTask := isPersistentNamespace(checkpoint.namespace) || root == ""; {
		case root != "" && roots[keyOf(root)], newest && outlivesTask:
			m.keep(g)
		case outlivesTask:
			goesBelow[namespace] = max(goesBelow[namespace], checkpoint.Seq)
		default:
			goesBelow[namespace] = maxSeq // all of a task's checkpoints have one root
		}
	}
	return m.sealer.decodeAll(slices.DeleteFunc(unread, func(e *entry) bool { return e.Seq < goesBelow[e.Namespace] })...)
}

// root is the id of the root checkpoint whose task stored a subgraph's checkpoint, or "".
func (p *payload) root() string {
	return jsonx.AsObject(jsonx.AsObject(p.metadata)["parents"]).Text("")
}

// deltaChannels are those that are rebuilt from a checkpoint's ancestors.
func (p *payload) deltaChannels() jsonx.Object {
	return jsonx.AsObject(jsonx.AsObject(p.metadata)["counters_since_delta_snapshot"])
}

// keepOthers marks everything except the runs' records and the task writes on checkpoints that are
// removed with them.
func (m *marks) keepOthers(runs []uuid.UUID) {
	for _, g := range m.groups {
		keep := func(entries []*entry) (some bool) {
			for _, e := range entries {
				if e.Retired == 0 && !slices.Contains(runs, e.Run) {
					m.kept[e], some = true, true
				}
			}
			return some
		}
		if keep(g.versions) || g.current() == nil {
			keep(g.writes)
		}
	}
}

// trace decodes the kept records, and marks the ancestors that their DeltaChannels need.
func (m *marks) trace() error {
	for e := range m.kept {
		if err := m.sealer.decodeAll(e); m.ledgerIndex.isSetAside(e.Seq) {
			// A record that is set aside stays as it is, and must not stop a rollback.
			e.payload = cmp.Or(e.payload, &payload{})
			continue
		} else if err != nil {
			return err
		}
		for channel := range e.deltaChannels() {
			if err := m.traceChannel(e, channel); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *marks) traceChannel(child *entry, channel string) error {
	for !child.hasChannel(channel) {
		parent := m.groups.parentOf(m.sealer, child)
		if parent == nil {
			return m.ledgerIndex.checkMissingParent(child)
		}
		if err := m.sealer.decodeAll(append(parent.records, parent.entry)...); err != nil {
			return err
		}
		for _, record := range parent.records {
			if !slices.Contains(m.needed[record], channel) {
				m.needed[record] = append(m.needed[record], channel)
			}
		}
		if slices.Contains(m.needed[parent.entry], channel) {
			break
		}
		m.needed[parent.entry] = append(m.needed[parent.entry], channel)
		child = parent.entry
	}
	return nil
}

type writeSlot struct {
	task  string
	index int
}

// neededSlots says which of a checkpoint's writes to keep. It selects by task and index instead of
// by channel, because a write to another channel may be what overrides a later one.
func (m *marks) neededSlots(g *group) map[writeSlot]bool {
	slots := map[writeSlot]bool{}
	for _, record := range g.writes {
		if channels := m.needed[record]; channels != nil {
			for _, w := range record.writes {
				if slices.Contains(channels, w.Channel) {
					slots[writeSlot{w.TaskID, w.Index}] = true
				}
			}
		}
	}
	return slots
}

// sweepPlan is what a sweep does to records.
type sweepPlan struct {
	remove             []int64
	unchanged, changed []Record
	// values has the sequence of every value that is still referred to.
	values map[int64]bool
}

// planSweep decides what happens to each record. One that is needed but not kept is retired as of
// the sequence now.
func (m *marks) planSweep(now int64, state StateRef) (*sweepPlan, error) {
	document, err := m.sealer.openState(state)
	if err != nil {
		return nil, err
	}
	if err := m.trace(); err != nil {
		return nil, err
	}
	out := &sweepPlan{values: map[int64]bool{document.seq: true}}
	for _, g := range m.groups {
		slots := m.neededSlots(g)
		for _, e := range slices.Concat(g.versions, g.writes) {
			channels, needed := m.needed[e]
			var writes []storedWrite
			if needed && e.Kind == KindWrites {
				writes = slices.DeleteFunc(slices.Clone(e.writes), func(w storedWrite) bool { return !slots[writeSlot{w.TaskID, w.Index}] })
				needed = len(writes) > 0
			}
			if !needed && !m.kept[e] {
				out.remove = append(out.remove, e.Seq)
				continue
			}
			if seeds := e.only(channels); m.kept[e] || e.Retired != 0 && len(seeds) == len(e.channels) && len(writes) == len(e.writes) {
				out.unchanged = append(out.unchanged, e.Record)
			} else {
				if e.Retired == 0 {
					e.Retired = cmp.Or(e.setAsideAt, now)
				}
				e.body, e.metadata, e.channels, e.writes = Value{}, nil, seeds, writes
				out.changed = append(out.changed, m.sealer.seal(e.Record, e.encode()))
			}
			for _, value := range e.refs() {
				out.values[value.seq] = true
			}
		}
	}
	delete(out.values, 0)
	return out, nil
}
