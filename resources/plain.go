package resources

import "github.com/cairn-server/cairn/internal/fault"

// PlainJSON marks what an agent stored over REST. It is the type of its values,
// which no graph library loads, and stands in the thread's row for the code that rendered them.
const PlainJSON = "plain-json"

// IsPlain reports whether the thread's checkpoints were stored over REST.
func (t Thread) IsPlain() bool { return t.StateCode == PlainJSON }

// RequireGraphState refuses to let a graph work on such a thread.
func (t Thread) RequireGraphState() error {
	if t.IsPlain() {
		return fault.New(fault.Unsuitable, "thread %s has checkpoints that were put as plain JSON, which no graph can use: POST /threads/%[1]s/checkpoints adds to them", t.ID)
	}
	return nil
}
