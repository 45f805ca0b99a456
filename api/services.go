package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/api/internal/streaming"
	"github.com/cairn-server/cairn/api/threadprotocol"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/listing"
	"github.com/cairn-server/cairn/resources"
)

// mcpService implements mcp.Service.
type mcpService struct{ *Server }

func (s mcpService) Assistants(ctx context.Context) (assistants []resources.Assistant, err error) {
	search := resources.AssistantSearch{Page: listing.Page{Limit: 1000}, SortBy: "created_at", SortOrder: "asc"}
	caller, filter, err := access.ListAssistants(ctx, httpx.Caller(ctx), search.Limit)
	search.AssistantFilter = filter
	for more := true; more && err == nil; search.Offset += search.Limit {
		var page []resources.Assistant
		page, more, err = s.options.Assistants.Search(ctx, caller, search)
		assistants = append(assistants, page...)
	}
	return slices.DeleteFunc(assistants, func(a resources.Assistant) bool { return !s.options.Assistants.HasGraph(a) }), err
}

func (s mcpService) Schemas(ctx context.Context, assistant resources.Assistant) (json.RawMessage, error) {
	if err := s.access.DescribeAssistant(ctx, httpx.Caller(ctx), assistant.ID); err != nil {
		return nil, err
	}
	schemas, err := s.options.Assistants.Describe(ctx, assistant, engines.DescribeRequest{Aspect: engines.Schemas})
	return schemas.JSON, err
}

func (s mcpService) Run(ctx context.Context, body resources.RunRequest) (json.RawMessage, error) {
	request := resources.NewRun{RunRequest: body}
	admitted, err := s.access.CreateRun(ctx, httpx.Caller(ctx), &request, access.WithOutput)
	if err != nil {
		return nil, err
	}
	feed, err := s.options.Runs.CreateAndFollow(ctx, admitted.Caller, request, events.Live)
	if err != nil {
		return nil, err
	}
	defer feed.Close()
	feed.ResultOnly()
	granted := s.grant(ctx, admitted.Caller, admitted.Scope(feed.Run))
	defer granted.Release()
	for {
		batch, err := feed.Next(granted.Context())
		if err = cmp.Or(granted.Err(), err); err != nil {
			// Nobody can come back for the result.
			s.cancelAbandoned(ctx, admitted.Caller, feed.Run)
			return nil, fmt.Errorf("wait for run %s: %w", feed.Run.ID, err)
		}
		for _, event := range batch {
			if event.Closing {
				return streaming.Present(ctx, event).End().Result, nil
			}
		}
	}
}

// protocolService implements threadprotocol.Service.
type protocolService struct{ *Server }

func (s protocolService) Thread(ctx context.Context, caller auth.Caller, id uuid.UUID) (execution.Thread, error) {
	return s.options.Threads.Get(ctx, caller, id)
}

func (s protocolService) StoredState(ctx context.Context, thread execution.Thread) (engines.State, error) {
	return s.options.States.Stored(ctx, thread)
}

func (s protocolService) State(ctx context.Context, thread execution.Thread, at engines.Coordinates) (engines.State, error) {
	return s.options.States.Get(ctx, thread, at, false)
}

func (s protocolService) History(ctx context.Context, thread execution.Thread, at engines.Coordinates, before string, limit int) iter.Seq2[engines.State, error] {
	return s.options.States.History(ctx, thread, engines.HistoryQuery{At: at, Before: before, Limit: limit})
}

func (s protocolService) HasNamespace(ctx context.Context, thread execution.Thread, namespace string) (bool, error) {
	return s.options.States.HasNamespace(ctx, thread, namespace)
}

func (s protocolService) CreateRun(ctx context.Context, caller auth.Caller, request resources.NewRun) (resources.Created, error) {
	admitted, err := s.access.CreateRun(ctx, caller, &request, access.WithOutput)
	if err != nil {
		return resources.Created{}, err
	}
	created, err := s.options.Runs.Create(ctx, admitted.Caller, request)
	if err != nil {
		return resources.Created{}, err
	}
	return created[0], nil
}

func (s protocolService) KeyIsUsed(ctx context.Context, key *queue.Idempotency) (bool, error) {
	thread, err := s.options.Runs.ThreadOfKey(ctx, key)
	return thread != uuid.Nil, err
}

func (s protocolService) Run(ctx context.Context, caller auth.Caller, thread, id uuid.UUID) (_ execution.Run, _ execution.Thread, err error) {
	if id == uuid.Nil {
		if id, err = s.latestRunID(ctx, caller, thread); err != nil {
			return execution.Run{}, execution.Thread{}, err
		}
	}
	return s.options.Runs.Get(ctx, caller, thread, id)
}

func (s protocolService) latestRunID(ctx context.Context, caller auth.Caller, thread uuid.UUID) (uuid.UUID, error) {
	latest, err := s.options.Runs.List(ctx, caller, thread, resources.RunSearch{Page: listing.Page{Limit: 1}})
	if err != nil {
		return uuid.Nil, err
	}
	for run, err := range latest.All {
		return run.ID, err
	}
	return uuid.Nil, fault.New(fault.NotFound, "thread %s has had no run", thread)
}

func (s protocolService) ReplayRun(ctx context.Context, thread execution.Thread, run uuid.UUID, each func(events.Event) error) error {
	return s.options.Feeds.Replay(ctx, thread, run, each)
}

func (s protocolService) Subscribe(ctx context.Context, caller auth.Caller, thread uuid.UUID, after int64) (threadprotocol.Feed, *access.Grant, error) {
	feed, err := s.options.Feeds.FollowThread(ctx, caller, thread, after)
	if err != nil {
		return nil, nil, err
	}
	return feed, s.grant(ctx, caller, access.Scope{Thread: thread, EveryRun: true}), nil
}

func (s protocolService) AnnounceThread(id uuid.UUID) { s.options.Feeds.AnnounceThread(id) }
