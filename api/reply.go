package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

var statusOfFault = map[fault.Kind]int{
	fault.TooMany:      http.StatusTooManyRequests,
	fault.Timeout:      http.StatusRequestTimeout,
	fault.Invalid:      http.StatusUnprocessableEntity,
	fault.Forbidden:    http.StatusForbidden,
	fault.NotFound:     http.StatusNotFound,
	fault.Conflict:     http.StatusConflict,
	fault.Unsuitable:   http.StatusBadRequest,
	fault.Precondition: http.StatusPreconditionFailed,
	fault.Unavailable:  http.StatusServiceUnavailable,
	fault.Unsupported:  http.StatusNotImplemented,
}

func writeError(w http.ResponseWriter, r *http.Request, err error) {
	noteRefusal(w, err)
	if refused(w, err) {
		return
	}
	if kind, _ := fault.Of(err); kind == 0 && r.Context().Err() != nil {
		panic(http.ErrAbortHandler)
	}
	status, detail := explain(w, r, err)
	writeDetail(w, status, detail)
}

// explain says what a client is told of an error, and logs those that are the server's.
func explain(w http.ResponseWriter, r *http.Request, err error) (status int, detail string) {
	kind, detail := fault.Of(err)
	status = statusOfFault[kind]
	tooLarge, isTooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case kind != 0:
	case isTooLarge:
		status, detail = http.StatusRequestEntityTooLarge, fmt.Sprintf("body: it is over HTTP_MAX_REQUEST_BODY_BYTES (%d)", tooLarge.Limit)
	case db.Transient(err):
		status, detail = http.StatusServiceUnavailable, db.Explain(err)+"; try again shortly"
	case errors.Is(err, checkpoints.ErrDamaged):
		status, detail = http.StatusInternalServerError, err.Error()
	default:
		status, detail = http.StatusInternalServerError, "internal error; the server's log has it under request "+w.Header().Get(requestIDHeader)
	}
	if status >= http.StatusInternalServerError {
		slog.Error("a request failed", "method", r.Method, "path", r.URL.Path, "request_id", w.Header().Get(requestIDHeader), "error", err)
	}
	return status, detail
}

func writeDetail(w http.ResponseWriter, status int, detail string) {
	write(w, status, jsonx.Encode(map[string]string{"detail": detail}))
}

func write(w http.ResponseWriter, status int, body json.RawMessage) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has left needs no answer
}

// reply answers 200 with body, unless there is an error.
func reply(w http.ResponseWriter, body json.RawMessage, err error) error {
	if err == nil {
		write(w, http.StatusOK, jsonx.ForClients(body))
	}
	return err
}

// replyEmpty answers 204, unless there is an error.
func replyEmpty(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// setPagination tells where the next page starts. Only the last page knows the total.
func setPagination(w http.ResponseWriter, page listing.Page, shown int, more bool) {
	total := page.Offset + shown
	if more {
		w.Header().Set("X-Pagination-Next", strconv.Itoa(total))
	} else if shown > 0 || page.Offset == 0 {
		w.Header().Set("X-Pagination-Total", strconv.Itoa(total))
	}
}
