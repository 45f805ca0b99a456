package conformance

import (
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/plain"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// TestPlain stands in for the cases, whose threads are written by graphs. The plain engine has none.
func TestPlain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, subject{})
	th := f.newThread(t, "")
	put := func(id, parent, values string) (result plain.PutResult, err error) {
		request := plain.PutRequest{ID: id, ParentID: parent, Values: jsonx.AsObject(asJSON(values)), Metadata: jsonx.Object{"name": jsonx.Encode(id)}}
		th.writing(uuid.New(), 0, func(host engines.Host) { result, err = plain.Put(t.Context(), request, host) })
		return result, err
	}
	same(t, "a new thread", th.head(), engines.EmptyState(th.id))
	for _, step := range [][3]string{{"a", "", `{"kept":1,"n":1}`}, {"b", "a", `{"kept":1,"n":2}`}, {"c", "b", `{"kept":1}`}} {
		result, err := put(step[0], step[1], step[2])
		must(t, err)
		same(t, "returned and stored state", result.Stored, th.head())
	}

	all := th.history(engines.HistoryQuery{})
	same(t, "history", valuesOf(all), `[{"kept": 1}, {"kept": 1, "n": 2}, {"kept": 1, "n": 1}]`)
	same(t, "parents", pick(all, "#.parent_checkpoint.checkpoint_id"), `["b", "a"]`)
	same(t, "with a limit", th.history(engines.HistoryQuery{Limit: 2}), all[:2])
	same(t, "before a checkpoint", th.history(engines.HistoryQuery{Before: "b"}), all[2:])
	same(t, "by metadata", th.history(engines.HistoryQuery{Metadata: jsonx.Object{"name": asJSON(`"b"`)}}), all[1:2])
	same(t, "an earlier state", th.state(engines.StateRequest{At: engines.Coordinates{ID: "b"}}), all[1])
	same(t, "the time of an unknown checkpoint", th.state(engines.StateRequest{At: engines.Coordinates{ID: "z"}}).CreatedAt, `null`)

	repeated, err := put("b", "a", `{"kept":1,"n":2}`)
	must(t, err)
	same(t, "a repeated put", repeated, plain.PutResult{Stored: all[1], Head: all[0], Repeated: true})
	for _, step := range [][3]string{{"b", "a", `{"n":3}`}, {"d", "a", `{}`}} {
		if _, err := put(step[0], step[1], step[2]); !fault.Is(err, fault.Conflict) {
			t.Errorf("put %v: error = %v, want a conflict", step, err)
		}
	}

	_, describeErr := f.engine.Describe(t.Context(), engines.DescribeRequest{}, th.reading())
	_, updateErr := th.update(engines.UpdateRequest{})
	for name, err := range map[string]error{"Describe": describeErr, "Update": updateErr, "Run": th.attempt(input(`{}`), nil).err} {
		if !fault.Is(err, fault.Unsuitable) {
			t.Errorf("%s: error = %v, want a refusal", name, err)
		}
	}
}
