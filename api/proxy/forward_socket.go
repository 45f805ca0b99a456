package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/coder/websocket"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// passWebSocket also shows the middleware the handshake of a built-in WebSocket as a plain GET. Most middleware
// looks only at HTTP, and the socket would otherwise be a way around it to every thread and to new runs.
func (p *Proxy) passWebSocket(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	if !p.App.LoadedFor("").App.ASGI {
		admitted, err := p.checkHandshake(w, r)
		if admitted != nil {
			next.ServeHTTP(w, routedAfresh(admitted.WithContext(r.Context())))
		}
		return err
	}
	return p.connectApp(w, r, p.forwardingTo(http.HandlerFunc(func(w http.ResponseWriter, socket *http.Request) {
		if p.Handles(socket) {
			next.ServeHTTP(w, socket)
			return
		}
		if admitted, err := p.checkHandshake(w, r); err != nil {
			httpx.WriteError(w, socket, err)
		} else if admitted != nil {
			next.ServeHTTP(w, withChanges(socket, r, admitted))
		}
	})))
}

// checkHandshake returns the request as the middleware passed it on. If that is nil, the middleware has answered.
func (p *Proxy) checkHandshake(w http.ResponseWriter, r *http.Request) (*http.Request, error) {
	check := &handshake{ResponseWriter: w, header: http.Header{}}
	if err := p.exchange(check, r, p.forwardingTo(check)); err != nil || !check.passed {
		return nil, err
	}
	return check.admitted.Load(), nil
}

// withChanges returns the WebSocket's request with what the middleware changed in the handshake, such as a header
// that says who the user is. A header that it changed in both keeps its value from the WebSocket.
func withChanges(socket, original, handshake *http.Request) *http.Request {
	state := jsonx.Merge(jsonx.AsObject(auth.StateOf(handshake.Context())), jsonx.AsObject(auth.StateOf(socket.Context())))
	changed := socket.Clone(auth.WithState(socket.Context(), state.JSON()))
	for _, name := range slices.Concat(slices.Collect(maps.Keys(original.Header)), slices.Collect(maps.Keys(handshake.Header))) {
		if slices.Equal(socket.Header[name], original.Header[name]) && !strings.HasPrefix(name, "Sec-Websocket-") {
			changed.Header[name] = handshake.Header[name]
		}
	}
	maps.DeleteFunc(changed.Header, func(_ string, values []string) bool { return values == nil })
	return changed
}

// handshake stands at both ends of the middleware for a WebSocket's handshake. It answers 204 behind
// the middleware, and shows the client the response only if it is another.
type handshake struct {
	http.ResponseWriter
	header http.Header
	// admitted is the request as the middleware passed it on.
	admitted atomic.Pointer[http.Request]
	passed   bool
}

func (h *handshake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.admitted.Store(r)
	w.WriteHeader(http.StatusNoContent)
}

func (h *handshake) Header() http.Header { return h.header }

func (h *handshake) WriteHeader(status int) {
	if h.passed = status == http.StatusNoContent && h.admitted.Load() != nil; !h.passed {
		maps.Copy(h.ResponseWriter.Header(), h.header)
		h.ResponseWriter.WriteHeader(status)
	}
}

func (h *handshake) Write(data []byte) (int, error) {
	if h.passed {
		return len(data), nil
	}
	return h.ResponseWriter.Write(data)
}

// relayWebSocket is a client of the handler's WebSocket, and gives the app each message as a step.
func (f *forwarded) relayWebSocket() {
	ctx := f.request.Context()
	conn, _, err := websocket.Dial(ctx, "ws://localhost", &websocket.DialOptions{HTTPClient: &http.Client{Transport: f}}) //nolint:bodyclose // the library closes it
	if err != nil {
		return // The handler has told the app why.
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(-1)
	f.socket.Store(conn)
	next := step{appCaller: f.caller.Load()}
	next.Status = http.StatusSwitchingProtocols
	for message := []byte(nil); f.emit(next, message) == nil && next.Code == 0; {
		var kind websocket.MessageType
		kind, message, err = conn.Read(ctx)
		next = step{socketEvent: socketEvent{Text: kind == websocket.MessageText}}
		if closing, ok := errors.AsType[websocket.CloseError](err); ok {
			next.Code, next.Reason = int(closing.Code), closing.Reason
		} else if err != nil {
			next.Code = int(websocket.StatusInternalError)
		}
	}
}

// RoundTrip gives the handler the request, with the headers of relayWebSocket's handshake in place of the client's.
func (f *forwarded) RoundTrip(dial *http.Request) (*http.Response, error) {
	f.request.Header.Del("Sec-Websocket-Extensions")
	maps.Copy(f.request.Header, dial.Header)
	served, done := context.WithCancel(context.Background())
	f.passage.background(func() {
		defer done()
		f.serve()
	})
	select {
	case conn := <-f.hijacked:
		return &http.Response{StatusCode: http.StatusSwitchingProtocols, Header: f.header.Clone(), Body: conn}, nil
	case <-served.Done():
		return nil, errors.New("the WebSocket was not accepted")
	}
}

// Hijack gives the handler one end of a pipe, and RoundTrip the other.
func (f *forwarded) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if f.hijacked == nil {
		return nil, nil, http.ErrNotSupported
	}
	server, client := net.Pipe()
	context.AfterFunc(f.request.Context(), func() { _ = client.Close() })
	f.hijacked <- client
	return server, bufio.NewReadWriter(bufio.NewReader(server), bufio.NewWriter(server)), nil
}

// noteRefusal keeps the reason why a WebSocket was refused for its client, since the app can only say that it was.
func (f *forwarded) noteRefusal() {
	if f.hijacked == nil || f.status < http.StatusBadRequest {
		return
	}
	f.refusal = &auth.Refusal{Status: f.status, Detail: cmp.Or(jsonx.AsObject(f.unsent).Text("detail"), http.StatusText(f.status)), Header: map[string]string{}}
	for _, name := range []string{"WWW-Authenticate", "Retry-After"} {
		if value := f.header.Get(name); value != "" {
			f.refusal.Header[name] = value
		}
	}
}

// sendMessage gives the handler a message of the client's. If the handler has gone, the next step says so.
func (f *forwarded) sendMessage(asked workers.Request, text bool) {
	if conn := f.socket.Load(); conn != nil {
		_ = conn.Write(f.request.Context(), messageType(text), bytes.Join(asked.Blobs, nil))
	}
	asked.Answer(nil, nil)
}
