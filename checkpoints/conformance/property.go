package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
)

// matchesModel plays seeded random histories. CAIRN_TEST_SEEDS sets how many.
func matchesModel(t *thread) {
	seeds, err := strconv.ParseUint(cmp.Or(os.Getenv("CAIRN_TEST_SEEDS"), "3"), 10, 31)
	t.ok(err)
	if testing.Short() {
		seeds = 1
	}
	for seed := range seeds {
		t.sub(fmt.Sprint("seed ", seed), int64(seed+1)*1000, func(t *thread) {
			t.random = seeded(seed)
			p := &player{thread: t}
			for range 40 {
				p.move()
				p.check()
				p.intact(p.state)
			}
			p.restoreAny()
			t.ok(t.begin().Prune(t.Context(), 0, nil))
			t.equal("usage after pruning all", t.usage(), checkpoints.Usage{})
		})
	}
}

// player applies the same random operations to a thread and to its model.
type player struct {
	*thread
	model
	runs  []uuid.UUID
	state checkpoints.StateRef
	// last is the latest value made, which the next often resembles.
	last []byte
}

func (p *player) oneIn(n int) bool { return p.random.IntN(n) == 0 }

func pick[T any](p *player, from ...T) T { return from[p.random.IntN(len(from))] }

func (p *player) move() {
	s := p.beginAs(checkpoints.Claim{Run: p.newID(), Hold: p.oneIn(4)})
	switch choice := p.random.IntN(20); {
	case choice < 3 && len(p.runs) > 0:
		runs := []uuid.UUID{p.runs[len(p.runs)-1], pick(p, p.runs...)}
		runs = pick(p, runs[:1], runs[1:], runs)
		p.ok(s.DeleteRuns(p.Context(), runs, p.state))
		p.deleteRuns(runs)
	case choice == 3:
		keep := pick(p, 0, 1, 1, 2, 5, 9)
		p.ok(s.Prune(p.Context(), keep, p.state))
		p.prune(keep)
	case choice == 4:
		latestOnly := p.oneIn(2)
		s.put("", "after the copy's epoch", "", nil)
		s.end()
		p.ok(p.saver.Copy(p.Context(), p.key, p.key+1, p.epoch-1, p.state, latestOnly))
		p.ok(p.saver.Delete(p.Context(), []int64{p.key}))
		p.key++
		if latestOnly {
			p.prune(1)
		}
		return
	}
	// A writer goes on after a sweep, as it does after a rollback.
	if !p.oneIn(4) {
		p.run(s)
	}
	s.end()
}

func (p *player) run(s session) {
	p.runs = append(p.runs, s.run)
	for range 1 + p.random.IntN(5) {
		p.step(s, pick(p, "", "", "", "memo", "call:1", "call:2"))
	}
	if !p.oneIn(4) {
		p.document = p.vary(p.document).Data
		p.state = s.render(p.document, p.state)
	}
}

func (p *player) step(s session, namespace string) {
	var peers []*modelCheckpoint
	next := &modelCheckpoint{run: s.run}
	for _, c := range p.visible() {
		if c.Namespace == namespace {
			peers = append(peers, c)
		}
		if c.Namespace == "" && namespace != "" && next.root == "" && !p.oneIn(4) {
			next.root = c.ID
		}
	}
	next.Checkpoint = checkpoints.Checkpoint{Namespace: namespace, ID: p.newID().String(), Body: value(p.noise(20)), Channels: channels{}}
	next.Metadata = fmt.Appendf(nil, `{"parents":{"":%q},%s`, next.root, needsHistory[1:])
	var inherited channels
	if len(peers) > 0 {
		parent := pick(p, peers[0], peers[0], pick(p, peers...))
		if p.oneIn(2) {
			p.equal("a writer's read", *p.get(s, namespace, parent.ID), p.tuple(parent))
		}
		if grandparent := p.find(parent.ParentID); grandparent != nil && p.oneIn(4) {
			next.ID, parent = parent.ID, grandparent
		}
		p.tasks(s, namespace, parent.ID)
		next.ParentID, inherited = parent.ID, parent.Channels
	}

	var unchanged []string
	for _, name := range []string{"a", "b"} {
		if old, ok := inherited[name]; ok && p.oneIn(2) {
			unchanged = append(unchanged, name)
		} else if !p.oneIn(8) {
			next.Channels[name] = p.vary(old.Data)
		}
	}
	if p.oneIn(8) {
		next.Channels["log"] = p.vary(nil)
	}
	if p.oneIn(3) {
		p.tasks(s, namespace, next.ID)
	}
	p.ok(s.Put(p.Context(), next.Checkpoint, unchanged))
	next.Channels = maps.Clone(next.Channels)
	for _, name := range unchanged {
		next.Channels[name] = inherited[name]
	}
	p.put(next)
}

func (p *player) tasks(s session, namespace, id string) {
	for range p.random.IntN(3) {
		task := pick(p, "x", "y", "z")
		var writes []checkpoints.Write
		for range 1 + p.random.IntN(2) {
			write := pick(p, output(task, 0, "log", p.vary(nil)), output(task, 1, "log", text(task)), output(task, 0, "a", p.vary(nil)),
				output(task, -3, "__interrupt__", value(p.noise(8))), output(task, -4, "__resume__", value(p.noise(8))))
			write.TaskPath, write.Run = map[string]string{"x": "2", "y": "1", "z": "1"}[task], s.run
			writes = append(writes, write)
			p.writes = append(p.writes, modelWrite{write, id})
		}
		s.write(namespace, id, writes...)
	}
}

// vary appends to, edits, trims, doubles, repeats or replaces old, or the last value if there is none.
func (p *player) vary(old []byte) checkpoints.Value {
	if len(old) == 0 {
		old = p.last
	}
	at := p.random.IntN(len(old) + 1)
	var made checkpoints.Value
	switch choice := p.random.IntN(12); {
	case choice == 0:
		made = value(p.noise(pick(p, 0, 50, 500, 6000, 12_000)))
	case choice == 1 || len(old) > 30_000:
		made = value(old[at:])
	case choice == 2:
		made = value(old, old)
	case choice == 3:
		made = value(old)
	case choice < 7:
		made = value(old[:at], p.noise(10), old[min(at+20, len(old)):])
	default:
		made = value(old, p.noise(700))
	}
	p.last = made.Data
	return made
}

func (p *player) check() {
	got, err := p.reader().List(p.Context(), checkpoints.Query{})
	p.ok(err)
	visible := p.visible()
	p.equal("checkpoints", len(got), len(visible))
	for i, c := range visible {
		p.equal("checkpoint "+c.ID, got[i], p.tuple(c))
		if _, has := c.Channels["log"]; !has && p.random.IntN(len(visible)) < 4 {
			histories, err := p.reader().ChannelHistory(p.Context(), c.Namespace, c.ID, []string{"log"})
			p.ok(err)
			p.equal("history of "+c.ID, histories["log"], c.history)
		}
	}
	document, err := p.reader().State(p.Context(), p.state)
	p.ok(err)
	p.equal("state is intact", slices.Equal(document, p.document), true)
}
