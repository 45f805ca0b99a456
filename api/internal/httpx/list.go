package httpx

import (
	"encoding/json"
	"fmt"
	"iter"
	"log/slog"
	"net/http"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// listBufferBytes of a list are gathered before any is sent, so that a failure in a list of ordinary size gets its status.
const listBufferBytes = 1 << 20

// ReplyList answers 200 with a JSON array, and sends a long one while its items are still being read.
func ReplyList[T any](w http.ResponseWriter, r *http.Request, items iter.Seq2[T, error], encode func(T) json.RawMessage) error {
	return ReplyListWithin(w, r, "[", "]", items, encode)
}

// ReplyListWithin is ReplyList for items that stand between other text.
func ReplyListWithin[T any](w http.ResponseWriter, r *http.Request, opening, closing string, items iter.Seq2[T, error], encode func(T) json.RawMessage) error {
	out := listWriter{w: w, buffer: []byte(opening)}
	var failure error
	for item, err := range items {
		failure = err
		if err == nil {
			failure = out.add(jsonx.ForClients(encode(item)))
		}
		if failure != nil {
			break
		}
	}
	switch {
	case failure != nil && out.begun:
		abortList(w, r, failure)
	case failure != nil:
		w.Header().Del("X-Pagination-Next")
		w.Header().Del("X-Pagination-Total")
	case out.begun:
		_, _ = w.Write(append(out.buffer, closing...)) // a client that has left needs no answer
	default:
		Write(w, http.StatusOK, append(out.buffer, closing...))
	}
	return failure
}

// listWriter joins items, and sends them once they outgrow its buffer.
type listWriter struct {
	w      http.ResponseWriter
	buffer []byte
	count  int
	// begun says that the status has been sent.
	begun bool
}

func (l *listWriter) add(item []byte) error {
	if l.count > 0 {
		l.buffer = append(l.buffer, ',')
	}
	l.count++
	if len(l.buffer)+len(item) <= listBufferBytes {
		l.buffer = append(l.buffer, item...)
		return nil
	}
	l.w.Header().Set("Content-Type", "application/json")
	l.begun = true
	for _, part := range [][]byte{l.buffer, item} {
		if _, err := l.w.Write(part); err != nil {
			return fmt.Errorf("send a list: %w", err)
		}
	}
	l.buffer = l.buffer[:0]
	return nil
}

// abortList cuts the connection, because the status has been sent. Neither the HTTP message nor
// its JSON is then complete, so no client can take the items so far for the whole list.
func abortList(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() == nil {
		slog.Error("a list failed after its reply had begun, so the connection was cut",
			"method", r.Method, "path", r.URL.Path, "request_id", w.Header().Get(RequestIDHeader), "error", err)
	}
	panic(http.ErrAbortHandler)
}
