package httpx

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/metrics"
)

// SmallBody is not counted as buffered, so that ordinary requests get in while large ones fill the allowance.
const SmallBody = 64 << 10

var refusals = metrics.Counter("limit_refusals_total", "Requests refused for passing a limit.", "limit")

// Limiter counts what a server's clients are using.
type Limiter struct {
	limits       config.Limits
	maxBodyBytes int64

	streams atomic.Int64
	// buffered is the bytes of large bodies whose requests are not yet answered.
	buffered atomic.Int64
	rates    callerRates
}

// NewLimiter returns a Limiter for one server.
func NewLimiter(limits config.Limits, maxBodyBytes int64) *Limiter {
	return &Limiter{limits: limits, maxBodyBytes: maxBodyBytes}
}

// OpenStreams counts the requests that have called HoldStream and not yet ended.
func (l *Limiter) OpenStreams() int64 { return l.streams.Load() }

// take adds to a level, unless that would pass the limit.
func take(level *atomic.Int64, amount, limit int64) bool {
	for now := level.Load(); now+amount <= limit; now = level.Load() {
		if level.CompareAndSwap(now, now+amount) {
			return true
		}
	}
	return false
}

// HoldStream counts the request as an open stream until its handler returns. Call it before changing anything.
func HoldStream(r *http.Request) error {
	e := exchangeOf(r)
	limit := int64(e.limiter.limits.OpenStreams)
	e.holdsStream = e.holdsStream || take(&e.limiter.streams, 1, limit)
	if !e.holdsStream {
		return fault.OverLimit("CAIRN_MAX_OPEN_STREAMS", limit, "too many clients are streaming or waiting")
	}
	return nil
}

// BufferBody reads the whole body within the limits. It counts what has arrived, because announcing a size costs a client nothing.
func BufferBody(r *http.Request) ([]byte, error) {
	e := exchangeOf(r)
	limiter := e.limiter
	if r.ContentLength > limiter.maxBodyBytes {
		return nil, &http.MaxBytesError{Limit: limiter.maxBodyBytes}
	}
	head, err := io.ReadAll(io.LimitReader(r.Body, SmallBody))
	if err != nil || len(head) < SmallBody {
		return head, err
	}
	// Parts are joined at the end, so that a body that is refused has cost no more than its bytes.
	for parts, size := [][]byte{head}, int64(SmallBody); ; {
		part, err := readPart(r.Body)
		size += int64(len(part))
		// A body that auth has read is read again, and keeps its share.
		share := max(size, e.buffered)
		if !take(&e.limiter.buffered, share-e.buffered, limiter.limits.BufferedBodyBytes) {
			return nil, fault.OverLimit("CAIRN_MAX_BUFFERED_BODY_BYTES", limiter.limits.BufferedBodyBytes, "too many large bodies are arriving at once")
		}
		e.buffered, parts = share, append(parts, part)
		if errors.Is(err, io.EOF) {
			return bytes.Join(parts, nil), nil
		} else if err != nil {
			return nil, err
		}
	}
}

// readPart reads up to SmallBody bytes. Unlike io.ReadFull, it distinguishes a body that ended from one that was cut off.
func readPart(body io.Reader) (part []byte, err error) {
	part = make([]byte, 0, SmallBody)
	for len(part) < cap(part) && err == nil {
		var n int
		n, err = body.Read(part[len(part):cap(part)])
		part = part[:len(part)+n]
	}
	return part, err
}

// ReleaseBody gives back the request's share of the buffered bytes. A WebSocket calls it after each message.
func ReleaseBody(r *http.Request) { exchangeOf(r).releaseBody() }

func (e *exchange) releaseBody() {
	e.limiter.buffered.Add(-e.buffered)
	e.buffered = 0
}

// CheckValues limits the number of values in JSON, because one of two bytes can take a hundred once it is decoded.
func CheckValues(r *http.Request, raw []byte) error {
	if limit := exchangeOf(r).limiter.limits.JSONValues; len(raw) > limit && jsonx.Values(raw) > limit {
		refusals.WithLabelValues("CAIRN_MAX_JSON_VALUES").Inc()
		return fault.New(fault.Invalid, "body: it has more values than CAIRN_MAX_JSON_VALUES (%d)", limit)
	}
	return nil
}

// noteRefusal counts an error that a limit caused, and tells the client when to come back.
func noteRefusal(w http.ResponseWriter, err error) {
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		refusals.WithLabelValues("HTTP_MAX_REQUEST_BODY_BYTES").Inc()
	}
	if limit, ok := errors.AsType[*fault.Limit](err); ok {
		refusals.WithLabelValues(limit.Setting).Inc()
		w.Header().Set("Retry-After", retryAfter(err))
	}
}
