package api

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// @Summary Use assistants as MCP tools, with a trailing slash
// @ID callMCPWithSlash
// @Tags MCP
// @Param body body object true "body"
// @x-example {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
// @Produce json,text/event-stream
// @Success 200 {object} any "As from `/mcp`"
// @Success 202 "A notification was taken"
// @Router /mcp/ [post]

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
func (s *Server) serveMCP(w http.ResponseWriter, r *http.Request) error {
	if err := s.checkMCPOrigin(r); err != nil {
		return err
	}
	raw, err := readBody(r)
	if err != nil {
		return err
	}
	// A batch would start many runs for one request's share of the limits.
	if bytes.HasPrefix(bytes.TrimSpace(raw), []byte("[")) {
		return fault.New(fault.Unsuitable, "body: a JSON-RPC batch is not supported; send each message by itself")
	}
	setBody(r, raw)
	if err := s.holdStream(r); err != nil {
		return err
	}
	// A stream has heartbeats, which keep proxies from cutting off a long run.
	streams := jsonx.AsObject(raw).Text("method") == "tools/call" && strings.Contains(strings.Join(r.Header.Values("Accept"), ","), "text/event-stream")
	r.Header.Set("Accept", "application/json, text/event-stream")
	options := &mcp.StreamableHTTPOptions{
		Stateless: true, JSONResponse: !streams, StreamKeepAlive: s.options.Heartbeat,
		// The server has checked the size, the Host and the Origin by its own settings.
		MaxRequestBodyBytes: -1, DisableLocalhostProtection: true,
	}
	tools := toolbox{server: s, w: w, r: r}
	mcp.NewStreamableHTTPHandler(tools.mcpServer, options).ServeHTTP(&detailWriter{ResponseWriter: w}, r)
	return nil
}

// checkMCPOrigin refuses a page that nobody has allowed, as the protocol requires. The default of any origin is for the REST routes only.
func (s *Server) checkMCPOrigin(r *http.Request) error {
	allowed := s.options.CORS
	if s.options.DefaultCORS {
		allowed = LocalCORS
	}
	if origin := foreignOrigin(r); origin != "" && !allowsOrigin(allowed, origin) {
		return refusedOrigin(origin)
	}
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
	writeDetail(w.ResponseWriter, w.refusal, strings.TrimSpace(string(text)))
	return len(text), nil
}
