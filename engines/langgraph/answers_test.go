package langgraph

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

func TestJudgeAnswer(t *testing.T) {
	t.Parallel()
	const asked, other = "0123456789abcdef0123456789abcdef", "ffffffffffffffffffffffffffffffff"
	const notPending, miscopied = "interrupt " + other + " is not pending", "no interrupt with the id"
	for _, c := range []struct {
		name                string
		keys                []string
		strict, nonePending bool
		// message begins the refusal, and is empty if there is none.
		message string
		wrong   []string
	}{
		{name: "a bare answer"},
		{name: "a bare answer to nothing", nonePending: true},
		{name: "a strict bare answer", strict: true},
		{name: "a strict bare answer to nothing", strict: true, nonePending: true, message: "No interrupt is pending", wrong: []string{}},
		{name: "a pending id", keys: []string{asked}},
		{name: "an unknown id beside it", keys: []string{asked, other}, message: notPending, wrong: []string{other}},
		{name: "a strict id with nothing pending", keys: []string{other}, strict: true, nonePending: true, message: notPending, wrong: []string{other}},
		{name: "ordinary keys", keys: []string{"approved", "note"}},
		{name: "an unrelated UUID", keys: []string{"ffffffff-ffff-ffff-ffff-ffffffffffff"}},
		{name: "seven digits of the id", keys: []string{asked[:7]}},
		{name: "eight digits of the id", keys: []string{asked[3:11]}, message: miscopied, wrong: []string{asked[3:11]}},
		{name: "the id with dashes", keys: []string{"01234567-89ab"}, message: miscopied, wrong: []string{"01234567-89ab"}},
		{name: "upper case", keys: []string{strings.ToUpper(other)}, message: miscopied, wrong: []string{strings.ToUpper(other)}},
		{name: "a space", keys: []string{asked + " "}, message: miscopied, wrong: []string{asked + " "}},
		{name: "another key beside the id", keys: []string{asked, "<note>"}, message: miscopied + ` "<note>"`, wrong: []string{"<note>"}},
		{name: "undefined", keys: []string{"undefined"}, message: miscopied, wrong: []string{"undefined"}},
		{name: "null", keys: []string{"null", "a"}, message: miscopied + ` "a"`, wrong: []string{"a", "null"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			command, pending := &engines.Command{Resume: jsonx.Encode("yes")}, []string{asked}
			if c.keys != nil {
				answers := jsonx.Object{}
				for _, key := range c.keys {
					answers[key] = command.Resume
				}
				command.Resume = answers.JSON()
			}
			if c.nonePending {
				pending = nil
			}
			got := judgeAnswer(command, pending, c.strict)
			if (got == nil) != (c.message == "") || got != nil && (!strings.HasPrefix(got.Message, c.message) || !reflect.DeepEqual(got.InterruptIDs, c.wrong)) {
				t.Errorf("refusal = %+v, want %q for %q", got, c.message, c.wrong)
			}
		})
	}
}

// storedThread is a checkpoints.Reader of a few checkpoints, newest first.
type storedThread struct {
	checkpoints.Reader
	tuples []checkpoints.Tuple
}

func (s storedThread) List(_ context.Context, query checkpoints.Query) (found []checkpoints.Tuple, _ error) {
	before := slices.IndexFunc(s.tuples, func(t checkpoints.Tuple) bool { return t.ID == query.Before })
	for _, t := range s.tuples[before+1:] {
		if (query.Namespace == nil || *query.Namespace == t.Namespace) && (query.ID == "" || query.ID == t.ID) &&
			(query.Metadata == nil || jsonx.Contains(t.Metadata, query.Metadata)) && (query.Limit == 0 || len(found) < query.Limit) {
			found = append(found, t)
		}
	}
	return found, nil
}

func (s storedThread) Get(ctx context.Context, namespace, id string) (*checkpoints.Tuple, error) {
	found, err := s.List(ctx, checkpoints.Query{Namespace: &namespace, ID: id})
	return &found[0], err
}

// stored takes each write as a task, a space and a channel.
func stored(namespace, id, parent, metadata string, writes ...string) checkpoints.Tuple {
	tuple := checkpoints.Tuple{Checkpoint: checkpoints.Checkpoint{Namespace: namespace, ID: id, ParentID: parent, Metadata: json.RawMessage(metadata)}}
	for _, write := range writes {
		task, channel, _ := strings.Cut(write, " ")
		tuple.Writes = append(tuple.Writes, checkpoints.Write{TaskID: task, Channel: channel})
	}
	return tuple
}

func TestStepHasFinished(t *testing.T) {
	t.Parallel()
	thread := storedThread{tuples: []checkpoints.Tuple{
		stored("", "head", "edited", `{"source":"update"}`),
		stored("", "edited", "forked", `{"source":"fork"}`),
		stored("", "forked", "finished", `{"source":"loop"}`),
		stored("", "finished", "", `{"source":"loop"}`),
	}}
	for id, want := range map[string]bool{"head": false, "edited": false, "forked": false, "finished": true} {
		if got, err := stepHasFinished(t.Context(), thread, id); got != want || err != nil {
			t.Errorf("%s: got %v, %v, want %v", id, got, err, want)
		}
	}
}

func TestStaleInterrupts(t *testing.T) {
	t.Parallel()
	const inStep = `{"parents":{"":"root"}}`
	thread := storedThread{tuples: []checkpoints.Tuple{
		stored("a", "4", "3", inStep, "waiting __interrupt__", "waiting __resume__", "answered __interrupt__", "answered log"),
		stored("b", "b1", "", inStep, "failed __interrupt__", "failed __error__"),
		stored("a", "3", "", inStep, "superseded __interrupt__"),
		stored("", "root", "", `{"parents":{}}`, "caller __interrupt__", "sibling __interrupt__", "sibling log"),
		stored("a", "1", "", `{"parents":{"":"earlier"}}`, "earlier __interrupt__", "earlier log"),
	}}
	stale, err := staleInterrupts(t.Context(), thread, "root", []string{interruptChannel, resumeChannel, errorChannel})
	var tasks []string
	for _, write := range stale {
		tasks = append(tasks, write.TaskID)
	}
	if want := []string{"sibling", "answered", "superseded"}; !slices.Equal(tasks, want) || err != nil {
		t.Errorf("got %q, %v, want %q", tasks, err, want)
	}
}
