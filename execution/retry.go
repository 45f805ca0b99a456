package execution

import (
	"encoding/json"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
)

// Retry ties a run to the failed one that it retries. It is zero for any other run.
type Retry struct {
	Of uuid.UUID `json:"of"`
	// First is the run that the series of retries began with.
	First uuid.UUID `json:"first"`
	// Continues are the failed runs whose work this one takes for that of its own earlier attempts, newest first.
	Continues []uuid.UUID `json:"continues"`
}

// The classes of the errors that end a run whose thread is no longer the one that it was meant for.
const (
	StaleCheckpointError = "StaleCheckpointError"
	RunGone              = "RunGone"
	OutdatedState        = "OutdatedState"
)

// WasStale reports whether a run's error says that its request no longer fitted its thread. No new code mends that.
func WasStale(stored json.RawMessage) bool {
	return slices.Contains([]string{engines.UnknownInterruptError, StaleCheckpointError, RunGone, OutdatedState}, ErrorClass(stored))
}
