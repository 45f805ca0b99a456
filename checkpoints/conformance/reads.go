package conformance

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
)

func oddTextRoundTrips(t *thread) {
	odd := "a\x00'\xff" + string(t.noise(9000))
	want := checkpoints.Tuple{Checkpoint: checkpoints.Checkpoint{
		Namespace: odd, ID: odd + "id", ParentID: odd + "parent", Body: value(t.noise(5000)),
		Metadata: json.RawMessage(`{"b":"\u0000\ud800", "a":1e999}`),
		Channels: channels{odd: value(t.noise(300_000)), "": {Type: odd}},
	}}
	s := t.begin()
	want.Run = s.run
	want.Writes = []checkpoints.Write{{TaskID: odd, TaskPath: odd, Index: -4, Channel: odd, Value: text("x"), Run: s.run}}
	s.write(odd, want.ID, want.Writes...)
	t.ok(s.Put(t.Context(), want.Checkpoint, nil))
	s.end()
	t.equal("by id", t.get(t.reader(), odd, want.ID), &want)
	t.equal("filtered", t.ids(checkpoints.Query{Metadata: json.RawMessage(`{"a":1e999}`)}), []string{want.ID})
	t.equal("another namespace", t.get(t.reader(), odd+"2", ""), (*checkpoints.Tuple)(nil))
}

func listFilters(t *thread) {
	s := t.begin()
	put := func(namespace, id, metadata string) {
		t.ok(s.Put(t.Context(), checkpoints.Checkpoint{Namespace: namespace, ID: id, Metadata: json.RawMessage(metadata)}, nil))
	}
	put("", "a", `{"n":"old"}`)
	put("", "d", `{"n":{"deep":[1,2]}}`)
	put("sub", "c", `{}`)
	put("", "b", ``)
	for i := range 300 {
		put("filler", "z"+strconv.Itoa(i), `{}`)
	}
	put("", "a", `{"n":"new"}`)
	s.end()
	root := new("")
	for _, tc := range []struct {
		query checkpoints.Query
		want  string
	}{
		{checkpoints.Query{Namespace: root}, "a b d"},
		{checkpoints.Query{Namespace: root, Metadata: json.RawMessage(`{}`)}, "a b d"},
		{checkpoints.Query{Limit: 2}, "a z299"},
		{checkpoints.Query{ID: "c"}, "c"},
		{checkpoints.Query{ID: "c", Namespace: root}, ""},
		{checkpoints.Query{Before: "b"}, "c d"},
		{checkpoints.Query{Before: "c", Namespace: root}, "d"},
		{checkpoints.Query{Before: "bb"}, "a b"},
		{checkpoints.Query{Metadata: json.RawMessage(`{"n":{"deep":[2]}}`), Limit: 1}, "d"},
		{checkpoints.Query{Metadata: json.RawMessage(`{"n":"old"}`)}, ""},
	} {
		t.equal(fmt.Sprintf("%+v", tc.query), strings.Join(t.ids(tc.query), " "), tc.want)
	}
	t.equal("checkpoints", len(t.ids(checkpoints.Query{})), 304)
}

func unchangedNeedsAParent(t *thread) {
	s := t.begin()
	s.put("", "1", "", channels{"a": text("a")})
	err := s.Put(t.Context(), checkpoints.Checkpoint{ID: "2", ParentID: "1"}, []string{"absent"})
	if !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), `"absent"`) {
		t.Fatalf("error = %v, want one that names the channel", err)
	}
	t.equal("a later put", s.Put(t.Context(), checkpoints.Checkpoint{ID: "3"}, nil), err)
	t.equal("flush", s.Flush(t.Context()), err)
	t.equal("stored", t.ids(checkpoints.Query{}), []string{"1"})
}

func progress(t *thread) {
	question := value(t.noise(3000))
	s := t.begin()
	s.put("", "1", "", nil)
	s.write("", "1", output("asks", -3, "__interrupt__", text("first")), output("other", -3, "__interrupt__", text("open")))
	s.write("", "1", output("asks", -3, "__interrupt__", question))
	s.write("sub", "1", output("asks", -3, "__interrupt__", text("elsewhere")))
	s.end()
	s = t.begin()
	s.write("", "1", output("asks", -4, "__resume__", text("yes")), output("asks", -3, "__interrupt__", text("own")))
	s.put("", "2", "1", channels{"a": text("a")})
	s.end()

	got, err := t.beginAs(checkpoints.Claim{Run: s.run, Attempt: 2}).Progress(t.Context())
	t.ok(err)
	t.equal("progress", got, checkpoints.Progress{
		Checkpoints: []checkpoints.Checkpoint{{ID: "2", ParentID: "1"}},
		Writes: []checkpoints.PlacedWrite{
			{CheckpointID: "1", TaskID: "asks", Channel: "__resume__"},
			{CheckpointID: "1", TaskID: "asks", Channel: "__interrupt__"},
		},
		Answered: []checkpoints.Value{text("first"), question},
	})
	got, err = t.begin().Progress(t.Context())
	t.ok(err)
	t.equal("a new run's progress", got, checkpoints.Progress{})
}

func deleteTakesOnlyItsThreads(t *thread) {
	s := t.begin()
	for i := range 1100 {
		s.put("", strconv.Itoa(i), "", nil)
	}
	s.end()
	for key := int64(2); key <= 3; key++ {
		t.ok(t.saver.Copy(t.Context(), t.key, key, t.epoch, nil, false))
	}
	for range 2 {
		t.ok(t.saver.Delete(t.Context(), []int64{1, 2}))
		t.equal("left", []checkpoints.Usage{t.usage(), t.sibling(2).usage()}, make([]checkpoints.Usage, 2))
	}
	t.equal("checkpoints of the copy", t.sibling(3).usage().Checkpoints, int64(1100))
}

func longChannelHistory(t *thread) {
	spy := t.spy()
	s := t.begin()
	want := checkpoints.History{Seed: new(value(t.noise(2000)))}
	s.put("", "0", "", channels{"log": *want.Seed})
	for i := range 300 {
		write := output("task", 0, "log", text(strconv.Itoa(i)))
		write.Run = s.run
		want.Writes = append(want.Writes, write)
		s.write("", strconv.Itoa(i), write)
		s.put("", strconv.Itoa(i+1), strconv.Itoa(i), nil)
	}
	s.write("", "0", output("fork", 0, "log", text("of another branch")))
	got, err := s.ChannelHistory(t.Context(), "", "", []string{"log", "unused"})
	t.ok(err)
	t.equal("history", got, map[string]checkpoints.History{"log": want, "unused": {}})
	if reads := spy.reads.Load(); reads > 10 {
		t.Errorf("300 ancestors took %d queries", reads)
	}
}
