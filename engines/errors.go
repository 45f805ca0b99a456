package engines

import (
	"errors"
	"log/slog"
	"strings"

	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// ErrStopped is the result of a call that ended because it was asked to stop.
var ErrStopped = errors.New("the call was stopped")

// MissingNodeError is the class of the Exception for a thread that waits at a node which its graph lacks.
const MissingNodeError = "MissingNodeError"

// UpgradeError is the class of the Exception for a thread on which one of the project's state upgrades fails.
const UpgradeError = "UpgradeError"

// IsMisfit reports whether an Exception's class says that the code cannot take up the thread, whatever the request.
func IsMisfit(class string) bool { return class == MissingNodeError || class == UpgradeError }

// UnknownInterruptError is the class of the Exception for an answer that names no pending interrupt.
const UnknownInterruptError = "UnknownInterruptError"

// Exception is an error raised by the project's code.
type Exception struct {
	Class, Message, Traceback string
	// Fields is what a client is told: "error", "message" and any extras.
	Fields jsonx.Object
	// Refused says that the graph turned the run down before any node ran, and that nothing of the run is left on the thread.
	Refused bool
}

func (e *Exception) Error() string { return e.Class + ": " + e.Message }

// PrivateText implements errortext.Quoting.
func (e *Exception) PrivateText() string {
	return strings.TrimPrefix(e.Message, errortext.PublicPart(e.Fields))
}

// Crash is the end of the process that ran the project's code, during a call.
type Crash struct {
	Status string
	// Replaced says that Cairn ended the process, and Shared that it had other calls too.
	Replaced, Shared bool
}

func (c *Crash) Error() string { return "the worker process ended (" + c.Status + ")" }

// AsFault turns an Exception outside a run into a fault of the given kind, which the client is shown.
// A Crash becomes fault.Unavailable. Other errors are returned as they are.
func AsFault(err error, kind fault.Kind, action string) error {
	if raised, ok := errors.AsType[*Exception](err); ok {
		slog.Warn("the graph raised "+raised.Class+" outside a run", "traceback", raised.Traceback)
		return fault.New(kind, "%s: %w", action, raised)
	}
	if crash, ok := errors.AsType[*Crash](err); ok {
		return fault.New(fault.Unavailable, "%s: %w", action, crash)
	}
	return err
}
