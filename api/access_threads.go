package api

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"net/http"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
	"github.com/cairn-server/cairn/resources"
)

// readableThreads is the filter of threads.read for a thread, which need not exist.
func readableThreads(r *http.Request, id uuid.UUID) (auth.Filter, error) {
	return readFilter(r, auth.ThreadsRead, jsonx.Object{"thread_id": jsonx.Encode(id)})
}

// isVisible reports whether a thread exists and passes a filter.
func (s *Server) isVisible(r *http.Request, filter auth.Filter, id uuid.UUID) (bool, error) {
	_, err := s.options.Threads.Get(r.Context(), auth.System.With(auth.ThreadsRead, filter), id)
	if fault.Is(err, fault.NotFound) {
		return false, nil
	}
	return err == nil, err
}

// callerForNewThread raises threads.create, which may rewrite the request but for its fixed members.
func callerForNewThread(r *http.Request, request *resources.NewThread, fixed ...string) (auth.Caller, error) {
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
	got, err := authorize(r, auth.ThreadsCreate, value, fixed...)
	if err != nil {
		return auth.Caller{}, err
	}
	edited, err := withEdits(*request, got.edits)
	if err != nil {
		return auth.Caller{}, err
	}
	if edited.ID == nil {
		return auth.Caller{}, auth.RefusedEdit(auth.ThreadsCreate, "thread_id to none")
	}
	edited.Once = request.Once
	*request = edited

	// The answer may be a thread that exists already, which a handler that only stamps metadata would hand out.
	existing, err := visitOf(r).server.options.Runs.ThreadOfKey(r.Context(), request.Once)
	if existing == uuid.Nil && request.IfExists == "do_nothing" {
		existing = *request.ID
	}
	var readable auth.Filter
	if err == nil && existing != uuid.Nil {
		readable, err = readableThreads(r, existing)
	}
	if err != nil {
		return auth.Caller{}, err
	}
	return callerOf(r).With(auth.ThreadsCreate, got.filter.And(readable)), nil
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
	_, err = callerForNewThread(r, &copied, "thread_id")
	visitOf(r).copyMetadata, visitOf(r).threadTTL = jsonx.Merge(copied.Metadata), copied.TTL
	return caller, err
}

// setHandlersTTL gives a thread that was just copied or imported the TTL that threads.create set, if any.
// If that fails it removes the thread, whose id the client would never learn.
func (s *Server) setHandlersTTL(r *http.Request, thread resources.Thread) error {
	ttl, ctx := visitOf(r).threadTTL, context.WithoutCancel(r.Context())
	if ttl == nil {
		return nil
	}
	_, err := s.options.Threads.Update(ctx, auth.System, thread.ID, resources.ThreadPatch{TTL: ttl})
	if err != nil {
		return errors.Join(err, s.options.Runner.DeleteThread(ctx, auth.System, thread.ID))
	}
	return nil
}

// admitThreadPatch keeps the thread out of the answer for a caller who may change it but not read it.
func admitThreadPatch(s *Server, r *http.Request) (auth.Caller, error) {
	caller, err := needsBody[resources.ThreadPatch](auth.ThreadsUpdate).admit(s, r)
	if err != nil || caller.Threads() == nil {
		return caller, err
	}
	id, _ := pathUUID(r, "thread_id")
	readable, err := readableThreads(r, id)
	if err != nil {
		return auth.Caller{}, err
	}
	visible, err := s.isVisible(r, readable, id)
	if !visible {
		r.Header.Set("Prefer", "return=minimal")
	}
	return caller, err
}

// admitPrune raises threads.delete for each thread, since either strategy destroys history.
func admitPrune(_ *Server, r *http.Request) (auth.Caller, error) {
	raw, err := peekBody(r, new(jsonx.Object))
	if err != nil {
		return auth.Caller{}, err
	}
	body, err := readPrune(r)
	if err != nil {
		return auth.Caller{}, err
	}
	setBody(r, raw)
	var all auth.Filter
	seen := map[string]bool{}
	for _, id := range body.ThreadIDs {
		got, err := raise(r, auth.ThreadsDelete, jsonx.Object{"thread_id": jsonx.Encode(id)})
		if err != nil {
			return auth.Caller{}, err
		}
		if name := string(jsonx.Encode(got.filter)); !seen[name] {
			seen[name], all = true, all.And(got.filter)
		}
	}
	return callerOf(r).With(auth.ThreadsDelete, all), nil
}

// callerForSearch raises threads.search for a route that cannot search by metadata itself.
// A handler that narrows a search by editing its metadata narrows these too.
func callerForSearch(r *http.Request, value jsonx.Object) (auth.Caller, jsonx.Object, error) {
	caller, edits, err := callerForValue(r, auth.ThreadsSearch, value)
	if wanted := jsonx.AsObject(edits["metadata"]); len(wanted) > 0 {
		caller = caller.With(auth.ThreadsSearch, caller.Threads().And(auth.Filter{{Contains: wanted}}))
	}
	return caller, edits, err
}

// onlyReadable leaves out of a search's results those of threads that threads.read refuses.
// A search's own filter may be wider, and a read's handler may decide by a thread's id.
func onlyReadable[T any](s *Server, r *http.Request, found iter.Seq2[T, error], threadOf func(T) uuid.UUID) iter.Seq2[T, error] {
	if !callerOf(r).HasHandler(auth.ThreadsRead) {
		return found
	}
	searched, known := jsonx.Encode(callerOf(r).Threads()), map[uuid.UUID]bool{}
	mayRead := func(id uuid.UUID) (bool, error) {
		readable, err := readableThreads(r, id)
		if err != nil || readable == nil || bytes.Equal(jsonx.Encode(readable), searched) {
			return err == nil, err
		}
		return s.isVisible(r, readable, id)
	}
	return func(yield func(T, error) bool) {
		for item, err := range found {
			id := threadOf(item)
			if _, asked := known[id]; !asked && err == nil {
				known[id], err = mayRead(id)
			}
			if (known[id] || err != nil) && !yield(item, err) {
				return
			}
		}
	}
}

var pageMembers = []string{"limit", "offset"}

func pageValue(page listing.Page) jsonx.Object {
	return jsonx.Object{"limit": jsonx.Encode(page.Limit), "offset": jsonx.Encode(page.Offset)}
}

func admitStats(_ *Server, r *http.Request) (auth.Caller, error) {
	caller, _, err := callerForSearch(r, jsonx.Object{})
	return caller, err
}

func admitRunSearch(_ *Server, r *http.Request) (auth.Caller, error) {
	var search resources.RunReportSearch
	raw, err := peekBody(r, &search)
	if err != nil {
		return auth.Caller{}, err
	}
	caller, edits, err := callerForSearch(r, pageValue(search.Page))
	setBody(r, jsonx.Merge(jsonx.AsObject(raw), edits.Only(pageMembers)).JSON())
	return caller, err
}

// admitRunList also needs leave to read the thread, whose inputs its runs show.
func admitRunList(_ *Server, r *http.Request) (auth.Caller, error) {
	search, err := queryOf[resources.RunSearch](r)
	if err != nil {
		return auth.Caller{}, err
	}
	caller, edits, err := callerForSearch(r, pageValue(search.Page))
	if editQuery(r, edits, pageMembers...); err != nil || caller.Threads() == nil {
		return caller, err
	}
	id, _ := pathUUID(r, "thread_id")
	readable, err := readableThreads(r, id)
	return caller.With(auth.ThreadsRead, caller.Threads().And(readable)), err
}
