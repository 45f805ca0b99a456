package api

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/runner"
)

// toolsPerPage bounds the graphs that one request has describe themselves.
const toolsPerPage = 100

// toolbox is the assistants that one request's caller may use.
type toolbox struct {
	server *Server
	w      http.ResponseWriter
	r      *http.Request
}

func (t toolbox) mcpServer(*http.Request) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "cairn", Version: t.server.options.Version}, &mcp.ServerOptions{
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	// Tools are looked up when they are asked for, since they differ by caller and change at any time.
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			switch request := request.(type) {
			case *mcp.ListToolsRequest:
				return t.list(request.Params)
			case *mcp.CallToolRequest:
				arguments := request.Params.Arguments
				if !jsonx.IsNull(arguments) && !bytes.HasPrefix(arguments, []byte("{")) {
					return nil, t.rpcError(fault.New(fault.Invalid, "arguments: expected an object"))
				}
				tool, err := t.find(request.Params.Name)
				if err != nil {
					return nil, t.rpcError(err)
				}
				server.AddTool(&mcp.Tool{Name: tool.name, InputSchema: anyObject}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					return t.call(tool, jsonx.AsObject(arguments)), nil
				})
			}
			return next(ctx, method, request)
		}
	})
	return server
}

func (t toolbox) explain(err error) (status int, detail string) {
	if refusal, ok := errors.AsType[*auth.Refusal](err); ok {
		return refusal.Status, refusal.Detail
	}
	if t.r.Context().Err() != nil {
		return statusClientLeft, "the client left"
	}
	return explain(t.w, t.r, forClient(t.r, err))
}

func (t toolbox) rpcError(err error) error {
	status, detail := t.explain(err)
	if status < http.StatusInternalServerError {
		return &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: detail}
	}
	return &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: detail}
}

// all returns the caller's tools, oldest first.
func (t toolbox) all() ([]tool, error) {
	search := resources.AssistantSearch{SortBy: "created_at", SortOrder: "asc"}
	search.Limit = 1000
	caller, filter, err := access.ListAssistants(t.r.Context(), callerOf(t.r), search.Limit)
	search.AssistantFilter = filter
	var assistants, page []resources.Assistant
	for more := true; more && err == nil; search.Offset += search.Limit {
		page, more, err = t.server.options.Assistants.Search(t.r.Context(), caller, search)
		assistants = append(assistants, page...)
	}
	return toolsOf(assistants, t.server.options.Assistants), err
}

func (t toolbox) find(name string) (tool, error) {
	tools, err := t.all()
	if err != nil {
		return tool{}, err
	}
	for _, found := range tools {
		if found.name == name {
			return found, nil
		}
	}
	return tool{}, fault.New(fault.NotFound, "unknown tool %.100q", name)
}

// parameters needs leave to read the assistant, as its schemas do.
func (t toolbox) parameters(of tool) (parameters, error) {
	ctx, options, id := t.r.Context(), &t.server.options, of.assistant.ID
	if callerOf(t.r).Restricted() && !options.Assistants.IsDefault(id.String()) {
		caller, err := t.server.access.ReadAssistant(ctx, callerOf(t.r), id.String())
		if err == nil {
			_, err = options.Assistants.Get(ctx, caller, id.String())
		}
		if err != nil {
			return parameters{}, err
		}
	}
	schemas, err := options.Runner.Describe(ctx, of.assistant, "schemas", map[string]any{})
	return parametersOf(jsonx.AsObject(schemas)), err
}

func (t toolbox) list(params *mcp.ListToolsParams) (mcp.Result, error) {
	start := 0
	if params != nil && params.Cursor != "" {
		var err error
		if start, err = strconv.Atoi(params.Cursor); err != nil || start < 0 {
			return nil, t.rpcError(fault.New(fault.Invalid, "cursor: %.60q is not from an earlier page", params.Cursor))
		}
	}
	tools, err := t.all()
	if err != nil {
		return nil, t.rpcError(err)
	}
	result := &mcp.ListToolsResult{Tools: []*mcp.Tool{}, Cacheable: mcp.Cacheable{CacheScope: "private"}}
	if tools = tools[min(start, len(tools)):]; len(tools) > toolsPerPage {
		tools, result.NextCursor = tools[:toolsPerPage], strconv.Itoa(start+toolsPerPage)
	}
	for _, listed := range tools {
		taken, err := t.parameters(listed)
		if err == nil {
			result.Tools = append(result.Tools, listed.described(taken))
		} else if status, _ := t.explain(err); status >= statusClientLeft {
			return nil, t.rpcError(err)
		}
		// Otherwise it is hidden from the caller or cannot describe itself, which must not cost them the others.
	}
	return result, nil
}

// call reports a failure in the result, where the calling model can read it.
func (t toolbox) call(called tool, arguments jsonx.Object) *mcp.CallToolResult {
	var values []byte
	taken, err := t.parameters(called)
	if err == nil {
		values, err = t.run(called, taken.runRequest(arguments))
	}
	if err != nil {
		_, detail := t.explain(err)
		return failedCall(detail)
	}
	return taken.resultOf(values)
}

func (t toolbox) run(called tool, body jsonx.Object) ([]byte, error) {
	body["assistant_id"] = jsonx.Encode(called.assistant.ID)
	var request resources.NewRun
	if err := decode.JSON(body.JSON(), &request.RunRequest); err != nil {
		return nil, err
	}
	admitted, err := t.server.access.CreateRun(t.r.Context(), callerOf(t.r), &request, access.WithOutput)
	if err != nil {
		return nil, err
	}
	feed, err := t.server.options.Runner.CreateAndFollow(t.r.Context(), admitted.Caller, request, events.Live)
	if err != nil {
		return nil, err
	}
	defer feed.Close()
	feed.ResultOnly()
	granted := t.server.grant(t.r, admitted.Caller, admitted.Scope(feed.Run))
	defer granted.Release()
	for {
		batch, err := feed.Next(granted.Context())
		if err = cmp.Or(granted.Err(), err); err != nil {
			// Nobody can come back for the result.
			t.server.cancelAbandoned(t.r, admitted.Caller, feed.Run)
			return nil, fmt.Errorf("wait for run %s: %w", feed.Run.ID, err)
		}
		for _, event := range batch {
			if event.Closing {
				_, values := runner.SplitEnd(presentEvent(t.r, event).Data)
				return values, nil
			}
		}
	}
}
