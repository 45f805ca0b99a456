package resources

import (
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
)

// Preview returns what the run would do, apart from the metadata that it would take from its thread. It creates nothing.
func (n NewRun) Preview(caller auth.Caller, assistant Assistant) execution.Kwargs {
	run := n.pendingRun()
	n.freeze(&run, assistant, nil, caller.Identity, "")
	run.Kwargs.Actor = caller.Actor
	return run.Kwargs
}
