package api

import (
	"encoding/json"
	"iter"
	"log/slog"
	"net/http"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// listBufferBytes of a list are gathered before any is sent, so that a failure in a list of ordinary size gets its status.
const listBufferBytes = 1 << 20

// replyList answers 200 with a JSON array, and sends a long one while its items are still being read.
func replyList[T any](w http.ResponseWriter, r *http.Request, items iter.Seq2[T, error], encode func(T) json.RawMessage) error {
	return replyListWithin(w, r, "[", "]", items, encode)
}

// replyListWithin is replyList for items that stand between other text.
func replyListWithin[T any](w http.ResponseWriter, r *http.Request, opening, closing string, items iter.Seq2[T, error], encode func(T) json.RawMessage) error {
	buffer, separator, begun := []byte(opening), "", false
	for item, err := range items {
		if err != nil && begun {
			abortList(w, r, err)
		}
		if err != nil {
			w.Header().Del("X-Pagination-Next")
			w.Header().Del("X-Pagination-Total")
			return err
		}
		encoded := jsonx.ForClients(encode(item))
		buffer = append(buffer, separator...)
		separator = ","
		if len(buffer)+len(encoded) <= listBufferBytes {
			buffer = append(buffer, encoded...)
			continue
		}
		w.Header().Set("Content-Type", "application/json")
		begun = true
		for _, part := range [][]byte{buffer, encoded} {
			if _, err := w.Write(part); err != nil {
				panic(http.ErrAbortHandler) // the client has left, or has stopped reading
			}
		}
		buffer = buffer[:0]
	}
	buffer = append(buffer, closing...)
	if begun {
		_, _ = w.Write(buffer) // a client that has left needs no answer
	} else {
		write(w, http.StatusOK, buffer)
	}
	return nil
}

// abortList cuts the connection, because the status has been sent. Neither the HTTP message nor
// its JSON is then complete, so no client can take the items so far for the whole list.
func abortList(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() == nil {
		slog.Error("a list failed after its reply had begun, so the connection was cut",
			"method", r.Method, "path", r.URL.Path, "request_id", w.Header().Get(requestIDHeader), "error", err)
	}
	panic(http.ErrAbortHandler)
}

// selecting encodes a resource with only the selected fields.
func selecting[T interface{ Object() jsonx.Object }](fields []string) func(T) json.RawMessage {
	return func(item T) json.RawMessage { return item.Object().Only(fields).JSON() }
}
