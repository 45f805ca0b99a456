package runner

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/protocol"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// eventTimeout bounds how long a run's end waits for its events to be written out.
const eventTimeout = 5 * time.Second

// stream publishes an attempt's events. It implements engines.Events.
type stream struct {
	run execution.Run
	// graph is parsed once, since every step needs it.
	graph     string
	publisher *events.Publisher
	// recorder is set if the run speaks the thread protocol.
	recorder *protocol.Recorder
	// onPause are the events that wait for the pause to be committed.
	onPause []engines.Event
	// handOver waits for the run's end to be committed, because its reader leaves at once and may start the thread's next run.
	handOver json.RawMessage
	answered sync.Once
}

func newStream(hub *events.Hub, job queue.Job) *stream {
	run := job.Run
	s := &stream{run: run, graph: run.Kwargs.GraphID(), publisher: hub.Publish(events.Attempt{
		Thread: job.Key, Epoch: job.Epoch, PreviousEpoch: job.PreviousEpoch, Run: run.ID,
		First: run.Attempt == 1, Resumable: run.Kwargs.Resumable, Shared: job.Shared, Encryption: run.Kwargs.Actor.Encryption,
	})}
	if run.Kwargs.Protocol {
		s.recorder = protocol.NewRecorder(s.graph, s.publisher.Emit)
	}
	return s
}

func (s *stream) emit(name string, data []byte) {
	if s.recorder != nil {
		s.recorder.Record(name, data)
	} else {
		s.publisher.Emit(name, data)
	}
}

func (s *stream) begin() {
	s.emit(events.NameMetadata, jsonx.Encode(struct {
		Attempt  int       `json:"attempt"`
		RunID    uuid.UUID `json:"run_id"`
		ThreadID uuid.UUID `json:"thread_id"`
	}{s.run.Attempt, s.run.ID, s.run.ThreadID}))
}

// Emit implements engines.Events.
func (s *stream) Emit(event engines.Event) {
	s.AnswersAccepted()
	if event.Name != events.NameCommand {
		s.emit(event.Name, event.Data)
	} else if s.handOver == nil {
		s.handOver = event.Data
	}
}

// EmitOnPause implements engines.Events.
func (s *stream) EmitOnPause(event engines.Event) { s.onPause = append(s.onPause, event) }

// AnswersAccepted tells the thread's followers which questions are closed. That has to wait until the graph has taken
// the answers, because a client that hears of it hides the questions, and a refused run leaves them open.
func (s *stream) AnswersAccepted() {
	s.answered.Do(func() {
		if ids := s.run.Kwargs.Command.AnsweredIDs(); len(ids) > 0 && s.run.Attempt == 1 {
			s.emit(events.NameAnswered, jsonx.Encode(struct {
				Answered []string  `json:"answered"`
				RunID    uuid.UUID `json:"run_id"`
			}{ids, s.run.ID}))
		}
	})
}

// StepEnded implements engines.Events.
func (s *stream) StepEnded(took time.Duration) {
	stepTime.WithLabelValues(s.graph).Observe(took.Seconds())
}

// share has the events written to the log, for a client on another replica.
func (s *stream) share() { s.publisher.Share() }

func (s *stream) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	return s.publisher.Flush(ctx)
}

// end publishes the pause or the error that has just been committed, and the run's last event.
func (s *stream) end(ending queue.Ending, state engines.State) {
	if ending.Status == execution.RunSuccess && state.Paused() {
		for _, event := range s.onPause {
			s.emit(event.Name, event.Data)
		}
		if slices.Contains(s.run.Kwargs.StreamMode, "updates") {
			s.emit("updates", jsonx.Object{"__interrupt__": jsonx.Array(state.Interrupts)}.JSON())
		}
		if slices.Contains(s.run.Kwargs.StreamMode, "values") && len(state.Interrupts) > 0 {
			s.emit("values", ending.Result)
		}
	}
	if ending.Status == execution.RunSuccess && s.handOver != nil {
		s.emit(events.NameCommand, s.handOver)
	}
	if execution.Failed(ending.Status) {
		s.emit(events.NameError, ending.Error)
	}
	end := events.End{RunID: s.run.ID, Status: ending.Status, Result: ending.Result}
	if s.recorder != nil {
		end = s.recorder.End(end)
	}
	s.close(events.NameEnd, end.Data())
}

func (s *stream) endForRetry() {
	if s.recorder != nil {
		s.recorder.Retry()
	}
	s.close(events.NameRetry, []byte("{}"))
}

// close takes no context from the claim, which has ended by now.
func (s *stream) close(name string, data []byte) {
	ctx, cancel := context.WithTimeout(context.Background(), eventTimeout)
	defer cancel()
	s.publisher.Close(ctx, name, data)
}

// abandon ends the stream without a last event. It does nothing after end or endForRetry.
func (s *stream) abandon() { s.publisher.Abandon() }
