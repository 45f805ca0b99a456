package api

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/go-chi/chi/v5"
	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// raise puts an event to the caller's policy, with the path's ids added to value.
// Ids have one spelling there, so that a handler which compares them cannot be led past.
func raise(r *http.Request, event auth.Event, value jsonx.Object) (verdict, error) {
	ids, err := pathIDs(r)
	if err != nil {
		return verdict{}, err
	}
	maps.Copy(value, ids)
	fixed := slices.Collect(maps.Keys(ids))
	if event == auth.ThreadsDelete {
		fixed = append(fixed, "thread_id") // a prune names its threads in the body
	}
	got, err := authorize(r, event, value, fixed...)
	// An event about what exists already reaches no further than a read, unless it has a filter of its own.
	if err != nil || got.filter != nil || event == event.Read() || event.Action == "create" {
		return got, err
	}
	got.filter, err = readFilter(r, event.Read(), value.Only([]string{event.IDKey()}))
	if got.filter != nil && event == auth.AssistantsSearch {
		got.filter = append(got.filter, auth.DefaultAssistants...) // anybody may run them
	}
	return got, err
}

func pathIDs(r *http.Request) (jsonx.Object, error) {
	ids := jsonx.Object{}
	for _, name := range []string{"thread_id", "run_id", "cron_id"} {
		id, err := pathUUID(r, name)
		if err != nil {
			return nil, err
		}
		if id != uuid.Nil {
			ids[name] = jsonx.Encode(id)
		}
	}
	if hasParameter(r, "assistant_id") {
		id, err := visitOf(r).server.options.Assistants.Resolve(pathText(r, "assistant_id"))
		if err != nil {
			return nil, err
		}
		ids["assistant_id"] = jsonx.Encode(id)
	}
	return ids, nil
}

// readFilter raises a read that the caller did not ask for. If that is refused, the filter admits nothing.
func readFilter(r *http.Request, read auth.Event, ids jsonx.Object) (auth.Filter, error) {
	got, err := authorize(r, read, ids)
	if auth.IsDenial(err) {
		return auth.Filter{}, nil
	}
	return got.filter, err
}

// callerFor raises events about the resources that the path names, and returns the caller with their filters.
// Where several are about one resource, all of their filters hold.
func callerFor(r *http.Request, events ...auth.Event) (auth.Caller, error) {
	caller, filters := callerOf(r), map[string]auth.Filter{}
	for _, event := range events {
		got, err := raise(r, event, jsonx.Object{})
		if err != nil {
			return auth.Caller{}, err
		}
		filters[event.Resource] = filters[event.Resource].And(got.filter)
		caller = caller.With(event, filters[event.Resource])
	}
	return caller, nil
}

// callerForValue is callerFor for one event whose value has more than the path's ids. It also returns the edits to that.
func callerForValue(r *http.Request, event auth.Event, value jsonx.Object) (auth.Caller, jsonx.Object, error) {
	got, err := raise(r, event, value)
	if err != nil {
		return auth.Caller{}, nil, err
	}
	return callerOf(r).With(event, got.filter), got.edits, nil
}

// peekBody decodes the body, and leaves it for the route to read again.
func peekBody(r *http.Request, into any) (json.RawMessage, error) {
	raw, err := readBody(r)
	if setBody(r, raw); err == nil {
		err = decode.JSON(raw, into)
	}
	return raw, err
}

// needsBody raises an event about a body of type T, which it may rewrite.
func needsBody[T any](event auth.Event) access {
	return access{admit: func(_ *Server, r *http.Request) (auth.Caller, error) {
		// First, so that handlers get only what their types promise.
		raw, err := peekBody(r, new(T))
		if err != nil {
			return auth.Caller{}, err
		}
		body := jsonx.AsObject(raw)
		caller, edits, err := callerForValue(r, event, event.ValueIn(body))
		setBody(r, jsonx.Merge(body, edits).JSON())
		return caller, err
	}}
}

// admitJoin also needs leave to cancel, if the client asks for that to happen when it leaves.
func admitJoin(s *Server, r *http.Request) (auth.Caller, error) {
	query, err := queryOf[joinQuery](r)
	if err == nil && !hasParameter(r, "thread_id") {
		err = s.nameThreadOfRun(r)
	}
	if err != nil {
		return auth.Caller{}, err
	}
	if query.CancelOnDisconnect {
		return callerFor(r, auth.ThreadsRead, auth.ThreadsUpdate)
	}
	return callerFor(r, auth.ThreadsRead)
}

// nameThreadOfRun adds the run's thread to the path's parameters, for a handler that decides by a thread's id.
func (s *Server) nameThreadOfRun(r *http.Request) error {
	id, err := pathUUID(r, "run_id")
	if err != nil {
		return err
	}
	run, _, err := s.options.Runs.Get(r.Context(), auth.System, uuid.Nil, id)
	if fault.Is(err, fault.NotFound) {
		return nil // it may be a stateless run that has ended
	}
	if err == nil && !run.Kwargs.Temporary {
		chi.RouteContext(r.Context()).URLParams.Add("thread_id", run.ThreadID.String())
	}
	return err
}

func admitCancel(_ *Server, r *http.Request) (auth.Caller, error) {
	query, err := queryOf[cancelQuery](r)
	var choice cancelChoice
	if err == nil && !hasParameter(r, "run_id") {
		_, err = peekBody(r, &choice)
	}
	if err != nil {
		return auth.Caller{}, err
	}
	caller, edits, err := callerForValue(r, auth.ThreadsUpdate, jsonx.Object{"action": jsonx.Encode(query.Action), "thread_id": idOrNull(choice.ThreadID)})
	editQuery(r, edits, "action")
	return caller, err
}

func idOrNull(id uuid.UUID) json.RawMessage {
	if id == uuid.Nil {
		return nil
	}
	return jsonx.Encode(id)
}
