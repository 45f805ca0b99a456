package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/panics"
)

// opWebSocket passes a WebSocket to the app, which sends the other operations for as long as it is open.
const (
	opWebSocket workers.Op = "websocket"
	opAccept    workers.Op = "accept"
	opReceive   workers.Op = "receive"
	opSend      workers.Op = "send"
	opClose     workers.Op = "close"
)

// appSocket carries a WebSocket's messages between a client and the app.
type appSocket struct {
	proxy *Proxy
	w     http.ResponseWriter
	r     *http.Request
	// conn is nil until the app accepts.
	conn     *websocket.Conn
	answered bool
	// receivers has the app's requests for the next message.
	receivers chan workers.Request
	reading   sync.WaitGroup
}

// socketEvent is the arguments of whatever the app sends or receives. A message itself is the blob.
type socketEvent struct {
	appResponse
	Subprotocol string `json:"subprotocol,omitempty"`
	Text        bool   `json:"text"`
	// Code is set when the socket closes.
	Code   int    `json:"code,omitempty"`
	Reason string `json:"reason,omitempty"`
}

func (p *Proxy) connectApp(w http.ResponseWriter, r *http.Request, ask asker) error {
	ctx, cancel := context.WithCancel(r.Context())
	c := &appSocket{proxy: p, w: w, r: r.WithContext(ctx), receivers: make(chan workers.Request)}
	defer c.reading.Wait()
	defer cancel()
	p.sockets.Store(c, cancel)
	defer p.sockets.Delete(c)
	err := ask(c.r, opWebSocket, func(asked workers.Request) error { return c.serve(asked, cancel) })
	switch {
	case c.conn != nil && err != nil:
		_ = c.conn.Close(websocket.StatusInternalError, "")
	case c.conn != nil:
		_ = c.conn.Close(websocket.StatusNormalClosure, "")
	case c.answered:
	case err != nil:
		return err
	default:
		return auth.Forbidden("http.app did not accept a WebSocket at %s", r.URL.Path)
	}
	return nil
}

// CloseSockets cuts off the open WebSockets. An HTTP server that stops leaves them open, and the app would wait for them.
func (p *Proxy) CloseSockets() {
	for _, cancel := range p.sockets.Range {
		cancel.(context.CancelFunc)()
	}
}

func (c *appSocket) serve(asked workers.Request, hangUp context.CancelFunc) (err error) {
	var event socketEvent
	if err := json.Unmarshal(asked.Args, &event); err != nil {
		return fmt.Errorf("%w: %w", errApp, err)
	}
	switch {
	case asked.Op == opAccept && !c.answered:
		event.setHeaders(c.w)
		c.answered = true
		// The origin has been checked against the CORS settings.
		options := &websocket.AcceptOptions{InsecureSkipVerify: true, Subprotocols: strings.Fields(event.Subprotocol)}
		if c.conn, err = websocket.Accept(c.w, c.r, options); err != nil {
			return err
		}
		c.conn.SetReadLimit(c.proxy.MaxBodyBytes)
		c.reading.Go(func() {
			if panics.Contain("read an app's WebSocket", func() { c.read(hangUp) }) {
				hangUp()
			}
		})
		c.reading.Go(c.ping)
	case c.conn == nil && asked.Op == opClose:
	case c.conn == nil:
		return fmt.Errorf("%w: it used a WebSocket that it had not accepted", errApp)
	case asked.Op == opReceive:
		c.reading.Go(func() {
			select {
			case c.receivers <- asked:
			case <-c.r.Context().Done():
				asked.Answer(socketEvent{Code: int(websocket.StatusAbnormalClosure)}, nil)
			}
		})
		return nil
	case asked.Op == opSend:
		err = c.send(event.Text, bytes.Join(asked.Blobs, nil))
	case asked.Op == opClose:
		_ = c.conn.Close(websocket.StatusCode(event.Code), httpx.CloseReason(event.Reason))
	}
	if err == nil {
		asked.Answer(nil, nil)
	}
	return err
}

func (c *appSocket) send(text bool, message []byte) error {
	ctx, cancel := context.WithTimeout(c.r.Context(), httpx.StreamWriteTimeout)
	defer cancel()
	return c.conn.Write(ctx, messageType(text), message)
}

func messageType(text bool) websocket.MessageType {
	if text {
		return websocket.MessageText
	}
	return websocket.MessageBinary
}

// ping keeps proxies from closing an idle socket. A missing pong ends nothing, since it may be behind a message that the app has not taken.
func (c *appSocket) ping() {
	for due := time.Tick(c.proxy.Heartbeat); ; {
		select {
		case <-due:
			_ = c.conn.Ping(c.r.Context())
		case <-c.r.Context().Done():
			return
		}
	}
}

// read stays one message ahead of the app, so that pings are answered and a close is seen while the app only sends.
func (c *appSocket) read(hangUp context.CancelFunc) {
	defer hangUp()
	for {
		kind, message, err := c.conn.Read(c.r.Context())
		if err != nil {
			c.closed(err)
			return
		}
		select {
		case asked := <-c.receivers:
			asked.Answer(socketEvent{Text: kind == websocket.MessageText}, [][]byte{message})
		case <-c.r.Context().Done():
			return
		}
	}
}

// closed gives the client's code to an app that is listening.
func (c *appSocket) closed(err error) {
	if closing, ok := errors.AsType[websocket.CloseError](err); ok {
		select {
		case asked := <-c.receivers:
			asked.Answer(socketEvent{Code: int(closing.Code), Reason: closing.Reason}, nil)
		default:
		}
	}
}
