package conformance

import (
	"bytes"
	_ "embed" // for the sample
	"encoding/json"
	"os"

	"github.com/cairn-server/cairn/checkpoints"
)

// formatOne is a thread as format 1 stored it. Never make it anew: add a sample for each new format.
//
//go:embed testdata/format1.json
var formatOne []byte

// sample is stored records, with what they must read as.
type sample struct {
	Records             []checkpoints.Record
	State, InlineState  checkpoints.StateRef
	Tuples              []checkpoints.Tuple
	History             checkpoints.History
	Document, InlineDoc []byte
}

func sampleStillOpens(t *thread) {
	if path := os.Getenv("CAIRN_TEST_WRITE_SAMPLE"); path != "" {
		t.ok(os.WriteFile(path, makeSample(t.sibling(2)), 0o600))
	}
	var want sample
	t.ok(json.Unmarshal(formatOne, &want))
	t.ok(t.Backend.Fill(t.Context(), t.key, want.Records))
	t.equal("sample", readSample(t, want.State, want.InlineState), want)
}

func readSample(t *thread, state, inline checkpoints.StateRef) sample {
	got := sample{Records: t.records(), State: state, InlineState: inline}
	var err error
	got.Tuples, err = t.reader().List(t.Context(), checkpoints.Query{})
	t.ok(err)
	histories, err := t.reader().ChannelHistory(t.Context(), "", "", []string{"log"})
	t.ok(err)
	got.History = histories["log"]
	got.Document, err = t.reader().State(t.Context(), state)
	t.ok(err)
	got.InlineDoc, err = t.reader().State(t.Context(), inline)
	t.ok(err)
	return got
}

// makeSample stores every kind of record: whole and delta, compressed and not, live and retired.
func makeSample(t *thread) []byte {
	c := newChat(t)
	c.turns(1, func() {
		c.step("", channels{"log": c.say()})
		c.task("", "log", c.say())
		parent := c.heads[""]
		c.heads[""] = "plain id"
		t.ok(c.s.Put(t.Context(), checkpoints.Checkpoint{ID: "plain id", ParentID: parent, Metadata: needsHistory, Channels: channels{"messages": c.list()}}, nil))
		c.task("", "file", value(t.noise(1100)))
		c.step("memo", channels{"messages": value(c.list().Data, []byte("more")), "long": value(bytes.Repeat([]byte("long"), 9000))})
	})
	s := t.begin()
	t.ok(s.Prune(t.Context(), 1, c.state))
	encoded, err := json.Marshal(readSample(t, c.state, s.render([]byte(`{"values":{}}`), nil)))
	t.ok(err)
	return append(encoded, '\n')
}
