// Package shapes describes, for the OpenAPI document alone, the JSON that has no struct of its own: the server
// joins it from stored bytes, or a worker renders it. The end-to-end tests hold every answer against these.
package shapes

import (
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Error is every refusal.
type Error struct {
	Detail string `json:"detail" example:"what is wrong, naming the field and the cause"`
}

// Failure is what ended a run.
type Failure struct {
	// The exception's class.
	Error   string `json:"error" example:"ValueError"`
	Message string `json:"message" example:"no such order"`
	// Set if the thread was restored automatically after the failure; null if it is empty again.
	RestoredCheckpointID *string `json:"restored_checkpoint_id,omitempty" nullable:"true"`
	// Why an answer was refused, for an UnknownInterruptError.
	Reason string `json:"reason,omitempty" example:"not_pending"`
	// The interrupts that were answered and are not pending, for an UnknownInterruptError.
	InterruptIDs []string `json:"interrupt_ids,omitempty"`
	// The interrupts that still wait for an answer, for an UnknownInterruptError.
	PendingIDs []string `json:"pending_ids,omitempty"`
}

// Health answers a probe.
type Health struct {
	OK bool `json:"ok"`
}

// Info describes the server.
type Info struct {
	Version string `json:"version"`
	// Empty if the project has no Python graph.
	PythonVersion string `json:"langgraph_py_version" example:"1.3.6"`
	// Empty if the project has no JavaScript graph.
	JSVersion string `json:"langgraph_js_version" example:""`
	// What clients may rely on.
	Flags        map[string]bool          `json:"flags" example:"{\"assistants\": true, \"crons\": true, \"langsmith\": false}"`
	Checkpointer checkpoints.Capabilities `json:"checkpointer"`
	Metadata     map[string]string        `json:"metadata" example:"{\"server\": \"cairn\"}"`
	// Its `kind` is `self-hosted`, and the ids of a LangSmith deployment are null.
	Host jsonx.Object `json:"host" example:"{\"kind\": \"self-hosted\"}"`
}
