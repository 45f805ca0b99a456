// Package httpx is the HTTP plumbing that api and its subpackages share: reading requests within the
// server's limits, writing replies and errors, the access log, and the caller of a request.
package httpx

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/cairn-server/cairn/internal/fault"
)

const (
	// minUploadRate, in bytes a second, keeps a body that trickles from holding its memory for ever.
	minUploadRate = 1024
	// writeChunk is what a client must take within the timeout.
	writeChunk = 64 << 10
	// StreamWriteTimeout is how long the client of a stream or a WebSocket may take none of what is sent to it.
	StreamWriteTimeout = 5 * time.Minute
)

// exchange is one request's ResponseWriter. It notes what was answered and what
// the request holds, and times out a client that stalls.
type exchange struct {
	http.ResponseWriter
	limiter *Limiter
	control *http.ResponseController

	// status is 0 until the response begins, at answered.
	status   int
	answered time.Time
	sent     int64
	// ownDeadline says that the handler times its writes itself, as streams do.
	ownDeadline bool

	holdsStream bool
	// buffered is the request's share of Limiter.buffered.
	buffered int64
}

type exchangeKey struct{}

func exchangeOf(r *http.Request) *exchange { return r.Context().Value(exchangeKey{}).(*exchange) }

// ServeNested serves a request that is made on behalf of another, and has that one's context. It is held
// to the limits by itself, and is neither logged nor counted.
func ServeNested(handler http.Handler, w http.ResponseWriter, r *http.Request) {
	e := &exchange{ResponseWriter: w, limiter: exchangeOf(r).limiter, control: http.NewResponseController(w)}
	defer e.finish()
	handler.ServeHTTP(e, r.WithContext(context.WithValue(r.Context(), exchangeKey{}, e)))
}

// Unwrap and SetWriteDeadline are for http.ResponseController.
func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (e *exchange) SetWriteDeadline(deadline time.Time) error {
	e.ownDeadline = !deadline.IsZero()
	return e.control.SetWriteDeadline(deadline)
}

func (e *exchange) WriteHeader(status int) {
	e.begin(status)
	e.ResponseWriter.WriteHeader(status)
}

func (e *exchange) Write(data []byte) (written int, err error) {
	e.begin(http.StatusOK)
	for written < len(data) && err == nil {
		e.allowWrite()
		var n int
		n, err = e.ResponseWriter.Write(data[written:min(written+writeChunk, len(data))])
		written += n
	}
	e.sent += int64(written)
	return written, err
}

func (e *exchange) Flush() { _ = e.FlushError() }

func (e *exchange) FlushError() error {
	e.begin(http.StatusOK)
	e.allowWrite()
	return e.control.Flush()
}

func (e *exchange) begin(status int) {
	if e.status == 0 {
		e.status, e.answered = status, time.Now()
		e.releaseBody()
	}
}

func (e *exchange) allowWrite() {
	if !e.ownDeadline && e.status != http.StatusSwitchingProtocols {
		_ = e.control.SetWriteDeadline(time.Now().Add(e.limiter.limits.ClientTimeout))
	}
}

// finish follows the handler. The HTTP server then writes what is still buffered.
func (e *exchange) finish() {
	e.releaseBody()
	if e.holdsStream {
		e.limiter.streams.Add(-1)
	}
	e.allowWrite()
}

// timedBody fails when the client has no time remaining. The time runs down only while
// a read waits, and each byte that arrives adds some, up to the timeout.
type timedBody struct {
	io.ReadCloser
	control            *http.ResponseController
	timeout, remaining time.Duration
	// After the end, a deadline would cut off a long response: the server watches the connection by reading it.
	ended bool
}

func (e *exchange) timed(body io.ReadCloser) io.ReadCloser {
	if body == nil || body == http.NoBody {
		return http.NoBody
	}
	timeout := e.limiter.limits.ClientTimeout
	// The deadline is needed even if no handler reads the body, because net/http reads it before it answers.
	_ = e.control.SetReadDeadline(time.Now().Add(timeout))
	return &timedBody{ReadCloser: body, control: e.control, timeout: timeout, remaining: timeout}
}

func (b *timedBody) Read(into []byte) (int, error) {
	began := time.Now()
	if !b.ended {
		_ = b.control.SetReadDeadline(began.Add(b.remaining))
	}
	n, err := b.ReadCloser.Read(into)
	b.ended = err != nil
	b.remaining = min(b.timeout, b.remaining-time.Since(began)+time.Duration(n)*time.Second/minUploadRate)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		refusals.WithLabelValues("CAIRN_CLIENT_TIMEOUT_SECONDS").Inc()
		err = fault.New(fault.Timeout, "body: it came too slowly for CAIRN_CLIENT_TIMEOUT_SECONDS (%g)", b.timeout.Seconds())
	}
	return n, err
}
