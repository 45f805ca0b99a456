package runner

import (
	"context"

	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/protocol"
	"github.com/cairn-server/cairn/resources"
)

// publisher takes an attempt's events, through a recorder if the run speaks the thread protocol.
type publisher struct {
	*events.Publisher
	recorder *protocol.Recorder
}

func (r *Runner) publish(run resources.Run, attempt events.Attempt) publisher {
	p := publisher{Publisher: r.options.Events.Publish(attempt)}
	if run.Kwargs.Protocol {
		p.recorder = protocol.NewRecorder(run.Kwargs.Configurable().Text("graph_id"), p.Publisher.Emit)
	}
	return p
}

func (p publisher) Emit(name string, data []byte) {
	if p.recorder != nil {
		p.recorder.Record(name, data)
	} else {
		p.Publisher.Emit(name, data)
	}
}

func (p publisher) Close(ctx context.Context, name string, data []byte) {
	if p.recorder != nil {
		data = p.recorder.Close(data)
	}
	p.Publisher.Close(ctx, name, data)
}
