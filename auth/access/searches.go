package access

import (
	"bytes"
	"context"
	"iter"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
	"github.com/cairn-server/cairn/resources"
)

// Stats raises threads.search for figures that span threads.
func Stats(ctx context.Context, caller auth.Caller) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	caller, _, err := searchThreads(ctx, caller, Target{}, jsonx.Object{})
	return caller, err
}

// SearchRuns raises threads.search for a search of the runs of all threads.
func SearchRuns(ctx context.Context, caller auth.Caller, search *resources.RunReportSearch) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	caller, edits, err := searchThreads(ctx, caller, Target{}, pageValue(search.Page))
	if err == nil {
		search.Page, err = withEdits(search.Page, edits)
	}
	return caller, err
}

// ListRuns raises threads.search for one thread's runs. It also raises threads.read, since runs show the thread's inputs.
func ListRuns(ctx context.Context, caller auth.Caller, thread uuid.UUID, search *resources.RunSearch) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	caller, edits, err := searchThreads(ctx, caller, Target{Thread: thread}, pageValue(search.Page))
	var readable auth.Filter
	if err == nil && caller.Threads() != nil {
		readable, err = readableThreads(ctx, caller, thread)
	}
	if err == nil {
		err = editParameters(&search.Page, edits)
	}
	if err != nil {
		return auth.Caller{}, err
	}
	return caller.With(auth.ThreadsRead, caller.Threads().And(readable)), nil
}

func pageValue(page listing.Page) jsonx.Object {
	return jsonx.Object{"limit": jsonx.Encode(page.Limit), "offset": jsonx.Encode(page.Offset)}
}

// searchThreads raises threads.search for a request that cannot search by metadata itself.
// Some handlers narrow a search by editing its metadata, so such an edit becomes part of the filter.
func searchThreads(ctx context.Context, caller auth.Caller, target Target, value jsonx.Object) (_ auth.Caller, edits jsonx.Object, err error) {
	got, err := raise(ctx, caller, auth.ThreadsSearch, target.ids(), value)
	if err != nil {
		return auth.Caller{}, nil, err
	}
	if wanted := jsonx.AsObject(got.edits["metadata"]); len(wanted) > 0 {
		got.filter = got.filter.And(auth.Filter{{Contains: wanted}})
	}
	return caller.With(auth.ThreadsSearch, got.filter), got.edits, nil
}

// OnlyReadable drops the results of a search that belong to threads which threads.read refuses. The search's
// own filter may be wider, and the handler of a read may decide by a thread's id. caller is the one who searched.
func OnlyReadable[T any](ctx context.Context, rules *Rules, caller auth.Caller, found iter.Seq2[T, error], threadOf func(T) uuid.UUID) iter.Seq2[T, error] {
	if !caller.HasHandler(auth.ThreadsRead) {
		return found
	}
	searched, known := jsonx.Encode(caller.Threads()), map[uuid.UUID]bool{}
	mayRead := func(id uuid.UUID) (bool, error) {
		readable, err := readableThreads(ctx, caller, id)
		if err != nil || readable == nil || bytes.Equal(jsonx.Encode(readable), searched) {
			return err == nil, err
		}
		return rules.isVisible(ctx, readable, id)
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
