package threadprotocol

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/api/internal/streaming"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/protocol"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
)

const (
	// replayDelay lets subscriptions that are sent together share one replay. The JS SDK gives each
	// event to all that match, so a run's end replayed for the first would stop the others early.
	replayDelay = 25 * time.Millisecond
	// maxSubscriptions bounds the work that one socket makes of each event.
	maxSubscriptions = 1000
	// refusalCodeBase is added to a refusal's HTTP status to make the code of the close frame.
	refusalCodeBase = 4000
)

// errSocketGone means that nothing more can be sent.
var errSocketGone = errors.New("the WebSocket has closed")

// socket is one WebSocket. A single goroutine carries out its commands and sends its
// events, so an event goes out once, in order, however many subscriptions want it.
type socket struct {
	handler *Handler
	conn    *websocket.Conn
	w       http.ResponseWriter
	r       *http.Request
	thread  uuid.UUID
	grant   *access.Grant

	// feed is nil until the first subscription.
	feed          Feed
	translator    protocol.Translator
	subscriptions []*subscription
	// replayAt is set while there are subscriptions that have not had their replay.
	replayAt time.Time
}

type subscription struct {
	protocol.Filter
	id       string
	replayed bool
}

// frame is a message from the client, or what was wrong with it.
type frame struct {
	raw json.RawMessage
	err error
}

type subscribeResult struct {
	SubscriptionID string `json:"subscription_id"`
}

// reconnectParams are what subscription.reconnect takes beside a filter.
type reconnectParams struct {
	SubscriptionID string `json:"subscription_id"`
	Since          *int64 `json:"since" validate:"required"`
}

type unsubscribeParams struct {
	SubscriptionID string `json:"subscription_id" validate:"required"`
}

// OpenSocket serves commands and subscriptions on one connection. It authorizes each command by itself.
//
// @Summary Open a WebSocket for commands and events
// @ID openSocket
// @Tags Thread protocol
// @Param access_token query string false "Credentials, for a browser, whose WebSocket can send no header."
// @Success 101 "The WebSocket is open"
// @Failure 426 "The request does not ask for a WebSocket"
// @Router /threads/{thread_id}/stream/events [get]
func (h *Handler) OpenSocket(w http.ResponseWriter, r *http.Request) error {
	id, badID := httpx.PathUUID(r, "thread_id")
	if !httpx.IsWebSocket(r) {
		if badID != nil {
			return badID
		}
		w.Header().Set("Upgrade", "websocket")
		httpx.WriteDetail(w, http.StatusUpgradeRequired, "GET opens a WebSocket here; for server-sent events, POST the filter")
		return nil
	}
	if err := httpx.HoldStream(r); err != nil {
		return err
	}
	// The origin has been checked against the CORS settings, with the credentials.
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return nil // Accept has answered
	}
	conn.SetReadLimit(h.MaxMessageBytes)
	ctx, cancel := context.WithCancel(r.Context())
	c := &socket{handler: h, conn: conn, w: w, r: r.WithContext(ctx), thread: id}
	if badID != nil {
		// A browser cannot read the status of a failed handshake, but it can read a close code.
		defer cancel()
		c.close(badID)
		return nil
	}
	c.grant = access.GrantConnection(ctx, httpx.Caller(r.Context()), httpx.Credentials(ctx))
	defer func() { c.grant.Release() }()
	frames := make(chan frame)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() { defer cancel(); panics.Contain("read a WebSocket", func() { c.read(frames) }) })
	wg.Go(func() { defer cancel(); panics.Contain("ping a WebSocket", c.ping) })
	c.close(c.serve(frames))
	return nil
}

// read takes each message as a request's body, under the same limits.
func (c *socket) read(frames chan<- frame) {
	ctx := c.r.Context()
	for {
		_, body, err := c.conn.Reader(ctx)
		if err != nil {
			return
		}
		request := c.r.WithContext(ctx)
		request.Body = io.NopCloser(body)
		raw, err := httpx.ReadBody(request)
		select {
		case frames <- frame{raw, err}:
		case <-ctx.Done():
		}
		httpx.ReleaseBody(c.r)
		if _, err := io.Copy(io.Discard, request.Body); err != nil && !errors.Is(err, io.EOF) {
			return
		}
	}
}

// ping keeps proxies from closing an idle socket, and returns when the client no longer answers.
func (c *socket) ping() {
	for err := error(nil); err == nil; {
		select {
		case <-c.r.Context().Done():
			return
		case <-time.After(c.handler.Heartbeat):
		}
		ctx, cancel := context.WithTimeout(c.r.Context(), httpx.StreamWriteTimeout)
		err = c.conn.Ping(ctx)
		cancel()
	}
}

// close never gives a normal status, which the Python SDK would take for the end of the run.
func (c *socket) close(err error) {
	if c.feed != nil {
		c.feed.Close()
	}
	if c.r.Context().Err() == nil && !errors.Is(err, errSocketGone) {
		status, reason := http.StatusServiceUnavailable, "the server is shutting down"
		if !c.handler.Closing() {
			status, reason = explainToClient(c.w, c.r, err)
		}
		_ = c.conn.Close(websocket.StatusCode(refusalCodeBase+status), httpx.CloseReason(reason))
	}
	_ = c.conn.CloseNow()
}

func (c *socket) serve(frames <-chan frame) (err error) {
	for err == nil {
		if c.feed != nil && c.replayAt.IsZero() {
			err = c.forwardUntilFrame(frames)
			continue
		}
		var replay <-chan time.Time
		if c.feed != nil {
			replay = time.After(time.Until(c.replayAt))
		}
		select {
		case f := <-frames:
			err = c.answer(f)
		case <-replay:
			err = c.replay()
		case <-c.grant.Context().Done():
			err = c.grant.Err()
		}
	}
	return err
}

// forwardUntilFrame sends events until the client sends something, and answers that.
func (c *socket) forwardUntilFrame(frames <-chan frame) error {
	ctx, stop := context.WithCancel(c.grant.Context())
	defer stop()
	arrived := make(chan frame, 1)
	panics.Go("wait for a WebSocket's frame", func() {
		defer stop()
		defer close(arrived)
		select {
		case f := <-frames:
			arrived <- f
		case <-ctx.Done():
		}
	})
	for ctx.Err() == nil {
		batch, err := c.feed.Next(ctx)
		if err != nil && ctx.Err() == nil {
			return err
		}
		if err := c.grant.Confirm(c.grant.Context(), batch); err != nil {
			return err
		}
		for _, logged := range batch {
			if err := c.forward(&c.translator, logged, c.subscriptions); err != nil {
				return err
			}
		}
	}
	if f, ok := <-arrived; ok {
		return c.answer(f)
	}
	return c.grant.Err()
}

// replay brings new subscriptions up to where the socket's feed stands.
func (c *socket) replay() error {
	c.replayAt = time.Time{}
	fresh := slices.DeleteFunc(slices.Clone(c.subscriptions), func(s *subscription) bool { return s.replayed })
	if len(fresh) == 0 {
		return nil
	}
	since := fresh[0].Since
	for _, s := range fresh {
		since, s.replayed = min(since, s.Since), true
	}
	var translator protocol.Translator
	return c.feed.Replay(c.r.Context(), since, func(logged events.Event) error { return c.forward(&translator, logged, fresh) })
}

func (c *socket) forward(translator *protocol.Translator, logged events.Event, to []*subscription) error {
	for _, event := range translator.Translate(streaming.Present(c.r.Context(), logged)) {
		if slices.ContainsFunc(to, func(s *subscription) bool { return s.Admits(event) }) {
			if err := c.send(event.JSON()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *socket) send(message []byte) error {
	ctx, cancel := context.WithTimeout(c.r.Context(), httpx.StreamWriteTimeout)
	defer cancel()
	if c.conn.Write(ctx, websocket.MessageText, message) != nil {
		return errSocketGone
	}
	return nil
}

// answer returns an error only if the socket is to close.
func (c *socket) answer(f frame) error {
	command, err := commandIn(f.raw, f.err)
	if tooFast := httpx.Throttle(c.r); tooFast != nil {
		err = tooFast
	}
	var result commandResult
	if err == nil {
		result, err = c.execute(command)
	}
	if err == nil {
		return c.send(jsonx.ForClients(jsonx.Encode(successReply(command, result))))
	}
	if c.r.Context().Err() != nil || c.send(jsonx.Encode(errorReply(c.w, c.r, f.raw, err))) != nil {
		return errSocketGone
	}
	// The Python SDK does not wait for the answer to its subscription, and would wait for events forever.
	subscribes := command.Method == "subscription.subscribe" || command.Method == "subscription.reconnect"
	if subscribes && (codeOf(err) != protocol.InvalidArgument || fault.Is(err, fault.NotFound)) {
		return err
	}
	return nil
}

func (c *socket) execute(command protocol.Command) (result commandResult, err error) {
	// Credentials expire and are revoked, and a socket can stay open for days.
	r, err := c.handler.Identify(c.r.WithContext(c.r.Context()))
	if err != nil {
		return result, err
	}
	switch command.Method {
	case "subscription.subscribe":
		result.body, err = c.subscribe(r, uuid.NewString(), command.Params)
	case "subscription.reconnect":
		result.body, err = c.reconnect(r, command.Params)
	case "subscription.unsubscribe":
		result.body, err = struct{}{}, c.unsubscribe(command.Params)
	default:
		return c.handler.execute(commandCall{Command: command, r: r, thread: c.thread})
	}
	return result, err
}

// reconnect takes the params of the official Python server. The protocol's own, a run and the ids of its
// subscriptions, would need a server that remembers the filters of closed sockets.
func (c *socket) reconnect(r *http.Request, given jsonx.Object) (subscribeResult, error) {
	params, err := paramsOf[reconnectParams](given)
	if err != nil {
		return subscribeResult{}, err
	}
	return c.subscribe(r, cmp.Or(params.SubscriptionID, uuid.NewString()), given)
}

// subscribe replaces the subscription with that id, if there is one.
func (c *socket) subscribe(r *http.Request, id string, params jsonx.Object) (result subscribeResult, err error) {
	filter, err := paramsOf[protocol.Filter](params)
	if err != nil {
		return result, err
	}
	replaced := func(s *subscription) bool { return s.id == id }
	if len(c.subscriptions) >= maxSubscriptions && !slices.ContainsFunc(c.subscriptions, replaced) {
		return result, fault.New(fault.Invalid, "a WebSocket takes at most %d subscriptions: unsubscribe from some", maxSubscriptions)
	}
	caller, err := access.ReadThread(r.Context(), httpx.Caller(r.Context()), c.thread)
	if err == nil && c.feed == nil {
		var granted *access.Grant
		if c.feed, granted, err = c.handler.Service.Subscribe(r.Context(), caller, c.thread, filter.Since); err == nil {
			c.grant.Release()
			c.grant = granted
		}
	} else if err == nil {
		err = c.feed.Confirm(c.r.Context(), caller)
	}
	if err != nil {
		return result, err
	}
	c.subscriptions = append(slices.DeleteFunc(c.subscriptions, replaced), &subscription{Filter: filter, id: id})
	if c.replayAt.IsZero() {
		c.replayAt = time.Now().Add(replayDelay)
	}
	return subscribeResult{id}, nil
}

func (c *socket) unsubscribe(given jsonx.Object) error {
	params, err := paramsOf[unsubscribeParams](given)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(c.subscriptions, func(s *subscription) bool { return s.id == params.SubscriptionID })
	if at < 0 {
		return protocol.Errorf(protocol.NoSuchSubscription, "this WebSocket has no subscription %.60q", params.SubscriptionID)
	}
	c.subscriptions = slices.Delete(c.subscriptions, at, at+1)
	return nil
}
