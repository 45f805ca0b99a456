package proxy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// opHTTP passes a request to the app, which sends the other operations while it answers.
const (
	opHTTP    workers.Op = "http"
	opRead    workers.Op = "read"
	opRespond workers.Op = "respond"
	opWrite   workers.Op = "write"
)

// errApp keeps the app's mistake, and whatever it quotes, from the client.
var errApp = errors.New("http.app failed")

// appRequest is the head of a request. Its text is Latin-1, a character for each byte, which JSON can carry whatever the bytes.
type appRequest struct {
	Method string `json:"method"`
	// Prefix is the mount prefix. Path follows it, and is still escaped.
	Prefix  string      `json:"prefix"`
	Path    string      `json:"path"`
	Query   string      `json:"query"`
	Headers [][2]string `json:"headers"`
	Client  string      `json:"client"`
	HasBody bool        `json:"has_body"`
	appCaller
	// FromRun says that one of the project's graphs made the request.
	FromRun bool `json:"from_run"`
	// Forwards says that the app is to send back whatever passes its middleware, and not to route it.
	Forwards   bool              `json:"forwards"`
	PathParams map[string]string `json:"path_params,omitempty"`
}

// appCaller is whom a request acts for.
type appCaller struct {
	// User is null unless the request has been authenticated.
	User      json.RawMessage `json:"user"`
	ActingFor string          `json:"acting_for"`
	// State is what the authenticate handler has put in request.state.
	State json.RawMessage `json:"state,omitempty"`
}

func appCallerOf(caller auth.Caller) appCaller {
	described := appCaller{ActingFor: caller.Actor.Ticket(), State: caller.State}
	if caller.Actor.User != nil {
		described.User = caller.Actor.User.JSON()
	}
	return described
}

// appResponse is the head of a response, in Latin-1 too.
type appResponse struct {
	Status  int         `json:"status,omitempty"`
	Headers [][2]string `json:"headers,omitempty"`
}

func toLatin1(raw string) string {
	var text strings.Builder
	for _, b := range []byte(raw) {
		text.WriteRune(rune(b))
	}
	return text.String()
}

func fromLatin1(text string) string {
	var raw []byte
	for _, character := range text {
		raw = append(raw, byte(character&0xff))
	}
	return string(raw)
}

func (p *Proxy) appRequestOf(r *http.Request) appRequest {
	return appRequest{
		Method: r.Method, Prefix: p.MountPrefix, Path: cmp.Or(r.URL.EscapedPath(), "/"), Query: toLatin1(r.URL.RawQuery),
		Headers: append([][2]string{{"host", cmp.Or(r.Host, "localhost")}}, headerPairs(r.Header)...),
		Client:  r.RemoteAddr, HasBody: r.ContentLength != 0, appCaller: appCallerOf(httpx.Caller(r.Context())), FromRun: p.FromRun(r),
	}
}

func headerPairs(header http.Header) (pairs [][2]string) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			if name != httpx.LoopbackHeader && name != httpx.ActingForHeader {
				pairs = append(pairs, [2]string{strings.ToLower(name), toLatin1(value)})
			}
		}
	}
	return pairs
}

// setHeaders lets the app's headers replace the server's.
func (head appResponse) setHeaders(w http.ResponseWriter) {
	own := http.Header{"Content-Type": nil} // Without this entry, net/http would guess a type.
	for _, header := range head.Headers {
		own.Add(header[0], fromLatin1(header[1]))
	}
	own["Vary"] = append(own["Vary"], w.Header()["Vary"]...)
	own.Del("Transfer-Encoding")
	maps.Copy(w.Header(), own)
}

// appExchange carries one request's body to the app and its response back, each part when the other side is ready for it.
type appExchange struct {
	w    http.ResponseWriter
	r    *http.Request
	body io.Reader
	// unread says that the client may have more of the body to send.
	unread         bool
	began, written bool
}

// Serve passes a request or a WebSocket to the app.
func (p *Proxy) Serve(w http.ResponseWriter, r *http.Request) error {
	if err := httpx.HoldStream(r); err != nil {
		return err
	}
	if httpx.IsWebSocket(r) {
		return p.connectApp(w, r, p.askApp)
	}
	return p.exchange(w, r, p.askApp)
}

// asker gives the app a request, and serve what the app sends until it has answered.
type asker func(r *http.Request, op workers.Op, serve func(workers.Request) error) error

func (p *Proxy) exchange(w http.ResponseWriter, r *http.Request, ask asker) error {
	e := &appExchange{w: w, r: r, body: r.Body, unread: true}
	// A small body that the app ignores need not cost the connection, and one that is too large is refused here.
	if r.ContentLength >= 0 && r.ContentLength <= httpx.SmallBody || r.ContentLength > p.MaxBodyBytes {
		whole, err := httpx.BufferBody(r)
		if err != nil {
			return err
		}
		e.body, e.unread = bytes.NewReader(whole), false
	}
	err := ask(r, opHTTP, e.serve)
	switch {
	case e.written:
		return nil
	case e.began:
		panic(http.ErrAbortHandler) // After a clean end the client would take the response for complete.
	default:
		return cmp.Or(err, fmt.Errorf("%w: it returned without a response", errApp))
	}
}

func (p *Proxy) askApp(r *http.Request, op workers.Op, serve func(workers.Request) error) error {
	granted := access.GrantConnection(r.Context(), httpx.Caller(r.Context()), httpx.Credentials(r.Context()))
	defer granted.Release()
	return p.call(granted.Context(), op, p.appRequestOf(r), serve)
}

func (p *Proxy) call(ctx context.Context, op workers.Op, request appRequest, serve func(workers.Request) error) error {
	_, err := p.App.Do(ctx, workers.Call{Op: op, Args: request, Serve: serve, KeepWorker: true})
	if raised, ok := errors.AsType[*engines.Exception](err); ok {
		slog.Error("http.app raised "+raised.Class, "path", httpx.Clip(request.Path), "traceback", raised.Traceback)
		return errApp
	}
	if crash, ok := errors.AsType[*engines.Crash](err); ok {
		return fault.New(fault.Unavailable, "http.app: %w", crash)
	}
	return err
}

func (e *appExchange) serve(asked workers.Request) error {
	switch asked.Op {
	case opRead:
		return e.read(asked)
	case opRespond:
		return e.respond(asked)
	case opWrite:
		return e.write(asked)
	default:
		return fmt.Errorf("%w: %s is not part of a response", errApp, asked.Op)
	}
}

// read answers with whether more follows, and the part.
func (e *appExchange) read(asked workers.Request) error {
	part := make([]byte, httpx.SmallBody)
	n, err := e.body.Read(part)
	ended := errors.Is(err, io.EOF)
	if err != nil && !ended {
		return err
	}
	e.unread = e.unread && !ended
	asked.Answer(!ended, [][]byte{part[:n]})
	return nil
}

func (e *appExchange) respond(asked workers.Request) error {
	var head appResponse
	if json.Unmarshal(asked.Args, &head) != nil || head.Status < http.StatusOK || head.Status > 999 || e.began {
		return fmt.Errorf("%w: its response has no valid status or headers", errApp)
	}
	head.setHeaders(e.w)
	control := http.NewResponseController(e.w)
	if e.unread {
		// The app may read on as it answers, or leave the rest.
		_ = control.EnableFullDuplex()
		e.w.Header().Set("Connection", "close")
	}
	e.w.WriteHeader(head.Status)
	e.began = true
	if e.w.Header().Get("Content-Length") == "" {
		_ = control.Flush() // The client gets the headers now, since a stream's first part may take long.
	}
	return nil
}

// write takes whether more follows, and the part.
func (e *appExchange) write(asked workers.Request) error {
	if strings.HasPrefix(e.w.Header().Get("Content-Type"), "text/event-stream") {
		_ = http.NewResponseController(e.w).SetWriteDeadline(time.Now().Add(httpx.StreamWriteTimeout))
	}
	if _, err := e.w.Write(bytes.Join(asked.Blobs, nil)); err != nil && !errors.Is(err, http.ErrBodyNotAllowed) {
		return err
	}
	e.written = bytes.Equal(asked.Args, jsonx.Encode(false))
	if !e.written {
		_ = http.NewResponseController(e.w).Flush() // a client that has left ends the request's context
	}
	asked.Answer(nil, nil)
	return nil
}
