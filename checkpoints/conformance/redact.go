package conformance

import (
	"bytes"
	"slices"

	"github.com/cairn-server/cairn/checkpoints"
)

// The secret does not compress, so it shows in any record that has it.
func aRedactedExportHasNoTraceOfAnError(t *thread) {
	secret, shared := t.noise(200), t.noise(6000)
	long := slices.Concat(secret, t.noise(2000))
	s := t.begin()
	s.turn("1", "", nil)
	s.write("", "1", output("short", -1, "__error__", value(secret)), output("long", -1, "__error__", value(long)))
	state := s.render(slices.Concat(shared, secret), nil)
	// This value is stored as a delta of that rendered state.
	s.turn("2", "1", slices.Concat(shared, []byte("more")))
	state = s.render(slices.Concat(shared, []byte("again"), secret), state)
	s.end()
	t.equal("the channel's value is a delta", t.records(checkpoints.KindValue)[2].Base, t.records(checkpoints.KindValue)[1].Seq)

	portable := t.saver.(checkpoints.Portable)
	export := func(redaction *checkpoints.Redaction) (records []checkpoints.Record, leaks bool) {
		_, err := portable.Export(t.Context(), checkpoints.Source{Thread: t.key, Epoch: t.epoch, State: state, Redaction: redaction},
			func(record checkpoints.Record) error {
				records = append(records, record)
				leaks = leaks || bytes.Contains(record.Data, secret[50:70])
				return nil
			})
		t.ok(err)
		return records, leaks
	}
	_, leaks := export(nil)
	t.equal("a whole export has the secret", leaks, true)
	records, leaks := export(&checkpoints.Redaction{
		TaskError: func(checkpoints.Value) checkpoints.Value { return text("hidden") },
		State:     func(document []byte) []byte { return bytes.ReplaceAll(document, secret, []byte("hidden")) },
	})
	t.equal("a redacted export has the secret", leaks, false)

	target := t.sibling(t.key + 1)
	importing := portable.Import(target.key, nil)
	for _, record := range records {
		t.ok(importing.Add(t.Context(), record))
	}
	imported, err := importing.Finish(t.Context())
	t.ok(err)
	target.intact(imported.State)
	t.equal("the rendered state", imported.Document, slices.Concat(shared, []byte("againhidden")))
	t.equal("the head", imported.Head.Channels, t.get(t.reader(), "", "2").Channels)
	t.equal("a task's error", target.get(target.reader(), "", "1").Writes[0].Value, text("hidden"))
}
