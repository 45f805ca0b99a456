package conformance

import (
	"slices"

	"github.com/cairn-server/cairn/checkpoints"
)

// growingList stores three versions of a value that is large enough to be cached, and returns the last.
func (t *thread) growingList() checkpoints.Value {
	list, parent := t.noise(40_000), ""
	s := t.begin()
	for _, id := range []string{"1", "2", "3"} {
		list = slices.Concat(list, t.noise(100))
		s.put("", id, parent, channels{"list": value(list)})
		parent = id
	}
	s.end()
	return value(list)
}

func cacheHidesNoDamage(t *thread) {
	key := t.key
	for name, corrupt := range tamperings {
		for link := range 3 {
			key++
			t.sub(name+[]string{" base", " middle", " top"}[link], key, func(t *thread) {
				list := t.growingList()
				first, second := t.get(t.reader(), "", "").Channels["list"], t.get(t.reader(), "", "").Channels["list"]
				t.equal("list", second, list)
				t.equal("cached", &first.Data[0] == &second.Data[0], true)

				records := t.records(checkpoints.KindValue)
				corrupt(t, records[link], records[(link+1)%3])
				_, err := t.reader().Get(t.Context(), "", "")
				t.fails("get", err, checkpoints.ErrDamaged)
			})
		}
	}
}

func cacheFollowsSweepsAndDeletions(t *thread) {
	list := t.growingList()
	s := t.begin()
	t.ok(s.Prune(t.Context(), 1, nil))
	t.equal("after a prune", t.get(s, "", "").Channels["list"], list)
	list = value(list.Data, t.noise(100))
	s.put("", "4", "3", channels{"list": list})
	state := s.render(list.Data, nil)
	s.end()
	t.equal("built on what the prune rewrote", t.get(checkpoints.New(t.Backend).Reader(t.key), "", "").Channels["list"], list)

	t.ok(t.saver.Delete(t.Context(), []int64{t.key}))
	_, err := t.reader().State(t.Context(), state)
	t.fails("a deleted state", err, checkpoints.ErrDamaged)
}
