package execution

import (
	"encoding/json"
	"net/url"
	"strings"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// This file decides what a graph's configurable says of the request that made its run.

// Keys of a run's configurable.
const (
	AfterSecondsKey = "__after_seconds__"
	RequestIDKey    = "langgraph_request_id"
	requestStartKey = "__request_start_time_ms__"
)

// The headers with which LangSmith's clients continue a trace in another service.
const (
	TraceHeader   = "langsmith-trace"
	BaggageHeader = "baggage"
)

// ConfigWithRequest returns the run's config, with the id, the time and the delay of its request.
func (r Run) ConfigWithRequest() jsonx.Object {
	settings := jsonx.Object{RequestIDKey: jsonx.Encode(r.Kwargs.Origin.RequestID), requestStartKey: jsonx.Encode(r.CreatedAt.UnixMilli())}
	if r.Kwargs.Configurable()[AfterSecondsKey] == nil {
		settings[AfterSecondsKey] = jsonx.Encode(0)
	}
	return engines.WithConfigurable(r.Kwargs.Config, settings)
}

// headerSettings returns what a graph gets of forwarded headers. They cannot replace a key of the server's.
func headerSettings(headers map[string]string) jsonx.Object {
	settings := jsonx.Object{}
	if headers[TraceHeader] != "" {
		settings = baggageSettings(headers[BaggageHeader])
	}
	for name, value := range headers {
		settings[name] = jsonx.Encode(value)
	}
	return WithoutReserved(settings)
}

// baggageSettings returns LangSmith's members of a baggage header, as its tracing_context takes them.
// A malformed member is skipped, as W3C Baggage asks.
func baggageSettings(baggage string) jsonx.Object {
	settings := jsonx.Object{}
	for member := range strings.SplitSeq(baggage, ",") {
		name, escaped, _ := strings.Cut(strings.TrimSpace(member), "=")
		value, err := url.PathUnescape(escaped)
		if err != nil || value == "" {
			continue
		}
		switch name {
		case "langsmith-project":
			settings[name] = jsonx.Encode(value)
		case "langsmith-tags":
			settings[name] = jsonx.Encode(strings.Split(value, ","))
		case "langsmith-metadata":
			var metadata jsonx.Object
			if json.Unmarshal([]byte(strings.ToValidUTF8(value, "\uFFFD")), &metadata) == nil && metadata != nil {
				settings[name] = metadata.JSON()
			}
		}
	}
	return settings
}
