package conformance

import (
	"bytes"
	"embed"
	"encoding/json"
	"os"

	"github.com/cairn-server/cairn/checkpoints"
)

// samples are threads as earlier versions stored them. Never regenerate one: add a sample for each
// new format or kind of record.
//
//go:embed testdata/*.json
var samples embed.FS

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
		t.ok(os.WriteFile(path, makeSample(t.sibling(100)), 0o600))
	}
	files, err := samples.ReadDir("testdata")
	t.ok(err)
	for i, file := range files {
		t.sub(file.Name(), int64(i+1), func(t *thread) {
			encoded, err := samples.ReadFile("testdata/" + file.Name())
			t.ok(err)
			var want sample
			t.ok(json.Unmarshal(encoded, &want))
			t.ok(t.Backend.Fill(t.Context(), t.key, want.Records))
			t.equal("sample", readSample(t, want.State, want.InlineState), want)
			t.intact(want.State)
		})
	}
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

// makeSample stores every kind of record: whole and delta, compressed and not, live, retired and restored.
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
	s.restore("plain id")
	inline := s.render([]byte(`{"values":{}}`), nil)
	s.end()
	encoded, err := json.Marshal(readSample(t, c.state, inline))
	t.ok(err)
	return append(encoded, '\n')
}
