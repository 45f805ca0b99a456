package mcp

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// toolsPerPage bounds the number of graphs that one request asks for their schemas.
const toolsPerPage = 100

// toolbox is the assistants that one request's caller may use.
type toolbox struct {
	*Handler
	w http.ResponseWriter
	r *http.Request
}

func (t toolbox) mcpServer(*http.Request) *sdk.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "cairn", Version: t.Version}, &sdk.ServerOptions{
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	// Tools are looked up when they are asked for, since they differ by caller and change at any time.
	server.AddReceivingMiddleware(func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
			switch request := request.(type) {
			case *sdk.ListToolsRequest:
				return t.list(request.Params)
			case *sdk.CallToolRequest:
				arguments := request.Params.Arguments
				if !jsonx.IsNull(arguments) && !bytes.HasPrefix(arguments, []byte("{")) {
					return nil, t.rpcError(fault.New(fault.Invalid, "arguments: expected an object"))
				}
				tool, err := t.find(request.Params.Name)
				if err != nil {
					return nil, t.rpcError(err)
				}
				server.AddTool(&sdk.Tool{Name: tool.name, InputSchema: anyObject}, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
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
		return httpx.StatusClientLeft, "the client left"
	}
	return httpx.Explain(t.w, t.r, httpx.ForClient(t.r.Context(), err))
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
	assistants, err := t.Service.Assistants(t.r.Context())
	return toolsOf(assistants), err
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

func (t toolbox) list(params *sdk.ListToolsParams) (sdk.Result, error) {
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
	result := &sdk.ListToolsResult{Tools: []*sdk.Tool{}, Cacheable: sdk.Cacheable{CacheScope: "private"}}
	tools = tools[min(start, len(tools)):]
	if len(tools) > toolsPerPage {
		tools, result.NextCursor = tools[:toolsPerPage], strconv.Itoa(start+toolsPerPage)
	}
	for _, listed := range tools {
		taken, err := t.parameters(listed)
		if err == nil {
			result.Tools = append(result.Tools, listed.described(taken))
		} else if status, _ := t.explain(err); status >= httpx.StatusClientLeft {
			return nil, t.rpcError(err)
		}
		// Otherwise it is hidden from the caller or cannot describe itself, which must not keep the other tools from being listed.
	}
	return result, nil
}

// call reports a failure in the result, where the calling model can read it.
func (t toolbox) call(called tool, arguments jsonx.Object) *sdk.CallToolResult {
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

func (t toolbox) parameters(of tool) (parameters, error) {
	schemas, err := t.Service.Schemas(t.r.Context(), of.assistant)
	return parametersOf(jsonx.AsObject(schemas)), err
}

func (t toolbox) run(called tool, body jsonx.Object) ([]byte, error) {
	body["assistant_id"] = jsonx.Encode(called.assistant.ID)
	var request resources.RunRequest
	if err := decode.JSON(body.JSON(), &request); err != nil {
		return nil, err
	}
	return t.Service.Run(t.r.Context(), request)
}
