// Package mcp serves a project's assistants as tools of the Model Context Protocol.
package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// Service is the assistants and runs that the tools stand for. Each method authorizes the request's caller.
type Service interface {
	// Assistants gives those that the caller sees and whose graph this server has, oldest first.
	Assistants(ctx context.Context) ([]resources.Assistant, error)
	// Schemas gives the JSON schemas of an assistant's input, output, state and context.
	Schemas(ctx context.Context, assistant resources.Assistant) (json.RawMessage, error)
	// Run makes a stateless run, and returns what a client that waits for it is given. It cancels the run if ctx ends.
	Run(ctx context.Context, request resources.RunRequest) (json.RawMessage, error)
}

// Handler has the protocol's one route.
type Handler struct {
	Service Service
	// CheckOrigin refuses a request from a page that nobody has allowed, as the protocol requires.
	CheckOrigin func(*http.Request) error
	Version     string
	Heartbeat   time.Duration
}

// @Summary Use assistants as MCP tools, with a trailing slash
// @ID callMCPWithSlash
// @Tags MCP
// @Param body body object true "body"
// @x-example {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
// @Produce json,text/event-stream
// @Success 200 {object} any "As from `/mcp`"
// @Success 202 "A notification was taken"
// @Router /mcp/ [post]

// Serve answers one JSON-RPC message.
//
// @Summary Use assistants as MCP tools
// @Description The Model Context Protocol's Streamable HTTP transport, without sessions. Each assistant is a tool, and a call is a stateless run.
// @ID callMCP
// @Tags MCP
// @Param body body object true "body"
// @x-example {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
// @Produce json,text/event-stream
// @Success 200 {object} any "The JSON-RPC response. That to `tools/call` comes as an event stream, if `Accept` names `text/event-stream`"
// @x-answer {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "agent", "inputSchema": {"type": "object"}}]}}
// @Success 202 "A notification was taken"
// @Router /mcp [post]
func (h *Handler) Serve(w http.ResponseWriter, r *http.Request) error {
	if err := h.CheckOrigin(r); err != nil {
		return err
	}
	raw, err := httpx.ReadBody(r)
	if err != nil {
		return err
	}
	// A batch would start many runs for one request's share of the limits.
	if bytes.HasPrefix(bytes.TrimSpace(raw), []byte("[")) {
		return fault.New(fault.Unsuitable, "body: a JSON-RPC batch is not supported; send each message by itself")
	}
	httpx.SetBody(r, raw)
	if err := httpx.HoldStream(r); err != nil {
		return err
	}
	// A stream has heartbeats, which keep proxies from cutting off a long run.
	streams := jsonx.AsObject(raw).Text("method") == "tools/call" && strings.Contains(strings.Join(r.Header.Values("Accept"), ","), "text/event-stream")
	r.Header.Set("Accept", "application/json, text/event-stream")
	options := &sdk.StreamableHTTPOptions{
		Stateless: true, JSONResponse: !streams, StreamKeepAlive: h.Heartbeat,
		// The server has checked the size, the Host and the Origin by its own settings.
		MaxRequestBodyBytes: -1, DisableLocalhostProtection: true,
	}
	tools := toolbox{Handler: h, w: w, r: r}
	sdk.NewStreamableHTTPHandler(tools.mcpServer, options).ServeHTTP(&detailWriter{ResponseWriter: w}, r)
	return nil
}

// detailWriter gives the SDK's plain-text refusals the body that all other errors have.
type detailWriter struct {
	http.ResponseWriter
	refusal int
}

func (w *detailWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *detailWriter) WriteHeader(status int) {
	if status >= http.StatusBadRequest && strings.HasPrefix(w.Header().Get("Content-Type"), "text/plain") {
		w.refusal = status
		return
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *detailWriter) Write(text []byte) (int, error) {
	if w.refusal == 0 {
		return w.ResponseWriter.Write(text)
	}
	httpx.WriteDetail(w.ResponseWriter, w.refusal, strings.TrimSpace(string(text)))
	return len(text), nil
}
