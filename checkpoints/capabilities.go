package checkpoints

import "github.com/cairn-server/cairn/internal/fault"

// Support says how an optional operation is done.
type Support string

// The kinds of support.
const (
	Native Support = "native"
	// Fallback is done through the required operations, with the same result and at more cost.
	Fallback Support = "fallback"
)

// Capabilities is what a Saver's backend has, as GET /info shows it.
type Capabilities struct {
	// Backend is postgres, mongo or custom.
	Backend       string  `json:"backend"`
	CopyThread    Support `json:"copy_thread"`
	Prune         Support `json:"prune"`
	DeleteForRuns Support `json:"delete_for_runs"`
	Deltas        bool    `json:"deltas"`
	// Hashes says that checkpoints are kept as Cairn's own sealed records.
	Hashes bool `json:"hashes"`
	// Fencing is "strict" or "best_effort".
	Fencing string `json:"fencing"`
}

func (s *storage) Capabilities() Capabilities {
	return Capabilities{Backend: s.backend.Name(), CopyThread: Native, Prune: Native, DeleteForRuns: Native, Deltas: true, Hashes: true, Fencing: "strict"}
}

func (s *storage) Reachable() error { return s.backend.Reachable() }

// RequireRecords returns an error that names feature if the saver does not keep Cairn's own
// records, which the feature needs.
func RequireRecords(saver Saver, feature string) error {
	if saver.Capabilities().Hashes {
		return nil
	}
	return fault.New(fault.Unsupported, "%s: not available with the project's own checkpointer (checkpointer.path), only with PostgreSQL or MongoDB", feature)
}
