package resources

import (
	"context"

	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
)

// protocolModes are all that the thread protocol's channels are made from.
var protocolModes = []string{"values", "updates", "messages-tuple", "custom", "tasks", "tools", "checkpoints"}

// protocolKey is the member of a run's configurable by which a client of the runs routes asks for the thread protocol, or declines it.
const protocolKey = "__event_streaming_v2"

// chooseProtocol makes a run stream every mode that the thread protocol needs. That applies to a run that a command starts, to one
// that asks for it, and to one that names no modes and is queued behind such a run, because useStream queues messages that way.
func chooseProtocol(ctx context.Context, tx db.Querier, run *execution.Run, request NewRun, thread execution.Thread) error {
	asked := string(run.Kwargs.Configurable()[protocolKey])
	chosen := request.Protocol || asked == "true"
	if !chosen && asked != "false" && thread.Busy() && len(request.StreamMode) == 0 && request.listen == nil {
		active, err := db.All(ctx, tx, execution.ScanRun, `SELECT `+execution.RunColumns+` FROM cairn.runs r WHERE thread_id = $1 AND `+execution.IsActive+` ORDER BY due_at LIMIT 1`, thread.ID)
		if err != nil {
			return err
		}
		chosen = len(active) > 0 && active[0].Kwargs.Protocol
	}
	if kwargs := &run.Kwargs; chosen {
		kwargs.Protocol, kwargs.StreamMode, kwargs.Subgraphs, kwargs.Resumable = true, protocolModes, true, true
	}
	return nil
}
