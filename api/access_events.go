package api

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// raise puts an event to the caller's policy, with the path's ids added to value.
// Ids have one spelling there, so that a handler which compares them cannot be led past.
func raise(r *http.Request, event auth.Event, value jsonx.Object) (auth.Filter, error) {
	for _, name := range []string{"thread_id", "run_id", "cron_id"} {
		id, err := pathUUID(r, name)
		if err != nil {
			return nil, err
		}
		if id != uuid.Nil {
			value[name] = jsonx.Encode(id)
		}
	}
	if hasParameter(r, "assistant_id") {
		id, err := visitOf(r).server.options.Assistants.Resolve(pathText(r, "assistant_id"))
		if err != nil {
			return nil, err
		}
		value["assistant_id"] = jsonx.Encode(id)
	}
	return callerOf(r).Authorize(r.Context(), event, value)
}

// callerFor raises events about the resources that the path names, and returns the caller with their filters.
// Where several are about one resource, all of their filters hold.
func callerFor(r *http.Request, events ...auth.Event) (auth.Caller, error) {
	caller, filters := callerOf(r), map[string]auth.Filter{}
	for _, event := range events {
		filter, err := raise(r, event, jsonx.Object{})
		if err != nil {
			return auth.Nobody, err
		}
		filters[event.Resource] = filters[event.Resource].And(filter)
		caller = caller.With(event, filters[event.Resource])
	}
	return caller, nil
}

// callerForValue is callerFor for one event whose value has more than the path's ids.
func callerForValue(r *http.Request, event auth.Event, value jsonx.Object) (auth.Caller, error) {
	filter, err := raise(r, event, value)
	if err != nil {
		return auth.Nobody, err
	}
	return callerOf(r).With(event, filter), nil
}

// peekBody decodes the body, and leaves it for the route to read again.
func peekBody(r *http.Request, into any) (json.RawMessage, error) {
	raw, err := readBody(r)
	if setBody(r, raw); err == nil {
		err = decode.JSON(raw, into)
	}
	return raw, err
}

// needsBody raises an event about a body of type T, whose metadata it may rewrite.
func needsBody[T any](event auth.Event) access {
	return access{admit: func(_ *Server, r *http.Request) (auth.Caller, error) {
		// First, so that handlers get only what their types promise.
		raw, err := peekBody(r, new(T))
		if err != nil {
			return auth.Nobody, err
		}
		body := jsonx.AsObject(raw)
		value := event.ValueIn(body)
		caller, err := callerForValue(r, event, value)
		body["metadata"] = value["metadata"]
		setBody(r, body.JSON())
		return caller, err
	}}
}

// admitNewAssistant gives it its id first, for the handlers to see.
func admitNewAssistant(s *Server, r *http.Request) (auth.Caller, error) {
	var request resources.NewAssistant
	raw, err := peekBody(r, &request)
	if err != nil {
		return auth.Nobody, err
	}
	id := *cmp.Or(request.ID, new(uuid.New()))
	named := jsonx.Object{"assistant_id": jsonx.Encode(id)}
	setBody(r, jsonx.Merge(jsonx.AsObject(raw), named).JSON())
	caller, err := needsBody[resources.NewAssistant](auth.AssistantsCreate).admit(s, r)
	if err != nil || request.IfExists != "do_nothing" {
		return caller, err
	}
	_, absent := s.options.Assistants.Get(r.Context(), auth.Caller{}, id.String())
	caller.Assistants, err = ifFound(r, absent, caller.Assistants, auth.AssistantsRead, named)
	return caller, err
}

// ifFound adds the filter of a read to that of a create which will answer with what exists already.
// A create handler that only stamps metadata would otherwise hand out other people's resources.
func ifFound(r *http.Request, lookup error, created auth.Filter, read auth.Event, value jsonx.Object) (auth.Filter, error) {
	if fault.Is(lookup, fault.NotFound) {
		return created, nil
	} else if lookup != nil {
		return auth.Filter{}, lookup
	}
	readable, err := callerOf(r).Authorize(r.Context(), read, value)
	return created.And(readable), err
}

// callerForNewThread raises threads.create, which may rewrite the thread's metadata.
func callerForNewThread(r *http.Request, request *resources.NewThread) (auth.Caller, error) {
	if !callerOf(r).Restricted() {
		return callerOf(r), nil
	}
	if request.ID == nil {
		request.ID = new(uuid.Must(uuid.NewV7()))
	}
	value := jsonx.Object{"thread_id": jsonx.Encode(request.ID), "metadata": request.Metadata.JSON()}
	if request.IfExists != "" {
		value["if_exists"] = jsonx.Encode(request.IfExists)
	}
	if request.TTL != nil {
		value["ttl"] = jsonx.Encode(request.TTL)
	}
	filter, err := callerOf(r).Authorize(r.Context(), auth.ThreadsCreate, value)
	if err == nil && request.IfExists == "do_nothing" {
		_, absent := visitOf(r).server.options.Threads.Get(r.Context(), auth.Caller{}, *request.ID)
		filter, err = ifFound(r, absent, filter, auth.ThreadsRead, jsonx.Object{"thread_id": jsonx.Encode(request.ID)})
	}
	if err != nil {
		return auth.Nobody, err
	}
	request.Metadata = jsonx.AsObject(value["metadata"])
	return callerOf(r).With(auth.ThreadsCreate, filter), nil
}

// admitCopy needs leave to read the original and to create the copy, whose metadata is as that leaves it.
func admitCopy(s *Server, r *http.Request) (auth.Caller, error) {
	caller, err := callerFor(r, auth.ThreadsRead)
	if err != nil {
		return caller, err
	}
	id, _ := pathUUID(r, "thread_id")
	original, err := s.options.Threads.Get(r.Context(), caller, id)
	if err != nil {
		return caller, err
	}
	copied := resources.NewThread{Metadata: original.Metadata}
	_, err = callerForNewThread(r, &copied)
	visitOf(r).copyMetadata = jsonx.Merge(copied.Metadata)
	return caller, err
}

// admitPrune raises threads.delete for each thread, since either strategy destroys history.
func admitPrune(_ *Server, r *http.Request) (auth.Caller, error) {
	raw, err := peekBody(r, new(jsonx.Object))
	if err != nil {
		return auth.Nobody, err
	}
	body, err := readPrune(r)
	if err != nil {
		return auth.Nobody, err
	}
	setBody(r, raw)
	var all auth.Filter
	seen := map[string]bool{}
	for _, id := range body.ThreadIDs {
		filter, err := raise(r, auth.ThreadsDelete, jsonx.Object{"thread_id": jsonx.Encode(id)})
		if err != nil {
			return auth.Nobody, err
		}
		if name := string(jsonx.Encode(filter)); !seen[name] {
			seen[name], all = true, all.And(filter)
		}
	}
	return callerOf(r).With(auth.ThreadsDelete, all), nil
}

func admitAssistantDeletion(_ *Server, r *http.Request) (auth.Caller, error) {
	query, err := queryOf[struct {
		DeleteThreads bool `json:"delete_threads"`
	}](r)
	if err != nil {
		return auth.Nobody, err
	}
	if query.DeleteThreads {
		return callerFor(r, auth.AssistantsDelete, auth.ThreadsDelete)
	}
	return callerFor(r, auth.AssistantsDelete)
}

func admitLatestVersion(_ *Server, r *http.Request) (auth.Caller, error) {
	choice, err := queryOf[versionChoice](r)
	if !r.URL.Query().Has("version") {
		_, err = peekBody(r, &choice)
	}
	if err != nil {
		return auth.Nobody, err
	}
	return callerForValue(r, auth.AssistantsUpdate, jsonx.Object{"version": jsonx.Encode(choice.Version)})
}

// admitJoin also needs leave to cancel, if the client asks for that to happen when it leaves.
func admitJoin(_ *Server, r *http.Request) (auth.Caller, error) {
	query, err := queryOf[joinQuery](r)
	if err != nil {
		return auth.Nobody, err
	}
	if query.CancelOnDisconnect {
		return callerFor(r, auth.ThreadsRead, auth.ThreadsUpdate)
	}
	return callerFor(r, auth.ThreadsRead)
}

func admitCancel(_ *Server, r *http.Request) (auth.Caller, error) {
	query, err := queryOf[cancelQuery](r)
	var choice cancelChoice
	if err == nil && !hasParameter(r, "run_id") {
		_, err = peekBody(r, &choice)
	}
	if err != nil {
		return auth.Nobody, err
	}
	return callerForValue(r, auth.ThreadsUpdate, jsonx.Object{"action": jsonx.Encode(query.Action), "thread_id": idOrNull(choice.ThreadID)})
}

func idOrNull(id uuid.UUID) json.RawMessage {
	if id == uuid.Nil {
		return nil
	}
	return jsonx.Encode(id)
}
