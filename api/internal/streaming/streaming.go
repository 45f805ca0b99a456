// Package streaming sends the events of a feed to an HTTP client, for as long as the client has the right to them.
package streaming

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/protocol"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Format is how a long response carries events.
type Format struct {
	ContentType string
	// Heartbeat is sent at intervals, and means nothing to the client.
	Heartbeat string
	Encode    func(out io.Writer, event events.Event) error
	// ResultOnly says that Encode writes nothing but a run's last event.
	ResultOnly bool
}

func (f Format) shows(event events.Event) bool { return event.Closing || !f.ResultOnly }

// Feed gives the events of a run or of a thread.
type Feed interface {
	Next(context.Context) ([]events.Event, error)
}

// Follow sends a feed until it ends, the client leaves or its grant ends. It reports whether the client left.
func Follow(w http.ResponseWriter, r *http.Request, feed Feed, f Format, heartbeat time.Duration, granted *access.Grant) (left bool) {
	defer granted.Release()
	w.Header().Set("Content-Type", f.ContentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no")
	control := http.NewResponseController(w)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	// batch is kept for the next round if the grant could not be confirmed before a heartbeat was due.
	var batch []events.Event
	// Heartbeats are sent even while events flow, because the JS SDK uses them to detect a dead connection.
	for due := time.Now().Add(heartbeat); control.Flush() == nil; {
		ctx, cancel := context.WithDeadline(granted.Context(), due)
		var err error
		if batch == nil {
			batch, err = feed.Next(ctx)
		}
		if err == nil && slices.ContainsFunc(batch, f.shows) {
			err = granted.Confirm(ctx, batch)
		}
		waited := ctx.Err() != nil
		cancel()
		switch {
		case errors.Is(err, io.EOF):
			return false
		case r.Context().Err() != nil:
			return true
		case granted.Context().Err() != nil:
			abort(r, granted.Err())
		case err != nil && !waited:
			abort(r, err)
		}
		_ = control.SetWriteDeadline(time.Now().Add(httpx.StreamWriteTimeout))
		if err == nil {
			for _, event := range batch {
				if err := f.Encode(w, Present(r.Context(), event)); err != nil {
					abort(r, err)
				}
			}
			batch = nil
		}
		if !time.Now().Before(due) {
			_, _ = io.WriteString(w, f.Heartbeat)
			due = time.Now().Add(heartbeat)
		}
	}
	return true
}

// abort cuts the connection, which makes the SDKs reconnect. They would take a clean end for the end of the run.
func abort(r *http.Request, err error) {
	if r.Context().Err() == nil {
		slog.Warn("cut off a client that follows a run", "path", r.URL.Path, "error", err)
	}
	panic(http.ErrAbortHandler)
}

// EventStream is the format of server-sent events. encode should call WriteEvent.
func EventStream(encode func(io.Writer, events.Event) error) Format {
	return Format{ContentType: "text/event-stream; charset=utf-8", Heartbeat: ": heartbeat\n\n", Encode: encode}
}

// RunStream is EventStream for a single run. No blank line follows its heartbeat, because early JS SDKs make an
// empty event of that once they have seen an id. Their callers do not expect one here, where the official servers
// send ids only on request.
func RunStream(encode func(io.Writer, events.Event) error) Format {
	format := EventStream(encode)
	format.Heartbeat = ": heartbeat\n"
	return format
}

// Node names reach event names, and must not start a field of their own.
var lineBreaks = strings.NewReplacer("\r", "", "\n", "")

// Event documents what WriteEvent writes.
type Event struct {
	// Its kind. A subgraph's events add their namespace after a bar.
	Event string `json:"event" example:"values"`
	// JSON, on one line.
	Data string `json:"data" example:"{\"messages\": []}"`
	// What to send as `Last-Event-ID` to go on after this event.
	ID string `json:"id,omitempty" example:"67108865"`
}

// OneLine makes valid JSON fit for WriteEvent. It is parsed only if it has a line break.
func OneLine(data json.RawMessage) json.RawMessage {
	if bytes.ContainsRune(data, '\n') || bytes.ContainsRune(data, '\r') {
		return jsonx.Encode(data)
	}
	return data
}

// WriteEvent leaves errors to the next flush. data is JSON on one line.
func WriteEvent(out io.Writer, id int64, name string, data []byte) {
	_, _ = io.WriteString(out, "event: "+lineBreaks.Replace(protocol.RunStreamName(name))+"\ndata: ")
	_, _ = out.Write(data)
	tail := "\n\n"
	if id != 0 {
		tail = "\nid: " + strconv.FormatInt(id, 10) + tail
	}
	_, _ = io.WriteString(out, tail)
}

// WriteEnd closes a run's stream with a comment. The SDKs would hand an event to their callers, many of whom take the
// last one for the state or the error. No blank line follows, because early JS SDKs make an empty event of that.
func WriteEnd(out io.Writer, end events.End) {
	_, _ = io.WriteString(out, ": end "+string(end.Summary())+"\n")
}

// Present filters the text of the exceptions in an event for the request's caller.
func Present(ctx context.Context, event events.Event) events.Event {
	view := httpx.ErrorView(ctx)
	if !event.Closing {
		event.Data = view.Event(event.Name, event.Data)
		return event
	}
	end := event.End()
	if filtered := view.Result(end.Result); !slices.Equal(filtered, end.Result) {
		end.Result = filtered
		event.Data = end.Data()
	}
	return event
}
