package api

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// smallBody is not counted as buffered, so that ordinary requests get in while large ones fill the allowance.
const smallBody = 64 << 10

// load is what a Server's clients are using.
type load struct {
	streams atomic.Int64
	// buffered is the bytes of large bodies whose requests are not yet answered.
	buffered atomic.Int64
	rates    callerRates
	probes   singleflight.Group
}

// take adds to a level, unless that would pass most.
func take(level *atomic.Int64, amount, most int64) bool {
	for now := level.Load(); now+amount <= most; now = level.Load() {
		if level.CompareAndSwap(now, now+amount) {
			return true
		}
	}
	return false
}

// holdStream counts the request as an open stream until its handler returns. Call it before changing anything.
func (s *Server) holdStream(r *http.Request) error {
	e, most := exchangeOf(r), int64(s.options.Limits.OpenStreams)
	if e.holdsStream = e.holdsStream || take(&s.streams, 1, most); !e.holdsStream {
		return fault.OverLimit("CAIRN_MAX_OPEN_STREAMS", most, "too many clients are streaming or waiting")
	}
	return nil
}

// bufferBody reads the whole body within the limits. It counts what has arrived, because announcing a size costs a client nothing.
func bufferBody(r *http.Request) ([]byte, error) {
	e := exchangeOf(r)
	options := &e.server.options
	if r.ContentLength > options.MaxBodyBytes {
		return nil, &http.MaxBytesError{Limit: options.MaxBodyBytes}
	}
	head, err := io.ReadAll(io.LimitReader(r.Body, smallBody))
	if err != nil || len(head) < smallBody {
		return head, err
	}
	// Parts are joined at the end, so that a body that is refused has cost no more than its bytes.
	for parts, size := [][]byte{head}, int64(smallBody); ; {
		part, err := readPart(r.Body)
		size += int64(len(part))
		// A body that auth has read is read again, and keeps its share.
		share := max(size, e.buffered)
		if !take(&e.server.buffered, share-e.buffered, options.Limits.BufferedBodyBytes) {
			return nil, fault.OverLimit("CAIRN_MAX_BUFFERED_BODY_BYTES", options.Limits.BufferedBodyBytes, "too many large bodies are arriving at once")
		}
		e.buffered, parts = share, append(parts, part)
		if errors.Is(err, io.EOF) {
			return bytes.Join(parts, nil), nil
		} else if err != nil {
			return nil, err
		}
	}
}

// readPart differs from io.ReadFull in telling a body's end from its being cut off.
func readPart(body io.Reader) (part []byte, err error) {
	part = make([]byte, 0, smallBody)
	for len(part) < cap(part) && err == nil {
		var n int
		n, err = body.Read(part[len(part):cap(part)])
		part = part[:len(part)+n]
	}
	return part, err
}

func (e *exchange) releaseBody() {
	e.server.buffered.Add(-e.buffered)
	e.buffered = 0
}

// checkValues bounds what decoding builds: a value of two bytes can take a hundred.
func checkValues(r *http.Request, raw []byte) error {
	if most := exchangeOf(r).server.options.Limits.JSONValues; len(raw) > most && jsonx.Values(raw) > most {
		refusals.WithLabelValues("CAIRN_MAX_JSON_VALUES").Inc()
		return fault.New(fault.Invalid, "body: it has more values than CAIRN_MAX_JSON_VALUES (%d)", most)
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
