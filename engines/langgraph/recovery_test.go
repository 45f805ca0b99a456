package langgraph

import (
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

func TestRetryGivesABareAnswerOnlyIfItWasLost(t *testing.T) {
	t.Parallel()
	run := uuid.New()
	for _, c := range []struct {
		name     string
		storedBy uuid.UUID
		taken    bool
		want     string
	}{
		{"stored", run, false, `null`},
		{"an earlier run's is stored in its place", uuid.New(), false, `{"resume":"yes"}`},
		{"a task has taken it", uuid.New(), true, `null`},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			head := stored("", "head", "", `{}`, nullTask+" "+resumeChannel)
			head.Writes[0].Run = c.storedBy
			a := attempt{session: session{host: engines.Host{Reader: storedThread{tuples: []checkpoints.Tuple{head}}}}}
			a.request = engines.RunRequest{RunID: run, Command: &engines.Command{Resume: jsonx.Encode("yes"), Update: []byte(`{"log":1}`)}}
			a.request.Earlier.Writes = []checkpoints.PlacedWrite{{TaskID: nullTask, Channel: "log"}}
			if c.taken {
				a.request.Earlier.Writes = append(a.request.Earlier.Writes, checkpoints.PlacedWrite{TaskID: "task", Channel: resumeChannel})
			}
			made, err := a.plan(t.Context())
			if got := string(jsonx.Encode(made.command)); got != c.want || err != nil {
				t.Errorf("command = %s, %v, want %s", got, err, c.want)
			}
		})
	}
}
