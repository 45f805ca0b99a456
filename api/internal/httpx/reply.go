package httpx

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"github.com/cairn-server/cairn/auth"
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

// WriteError answers with the status and the detail of err.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	noteRefusal(w, err)
	if refused(w, err) {
		return
	}
	if kind, _ := fault.Of(err); kind == 0 && r.Context().Err() != nil {
		panic(http.ErrAbortHandler)
	}
	status, detail := Explain(w, r, err)
	WriteDetail(w, status, detail)
}

// Explain says what a client is told of an error, and logs those that are the server's.
func Explain(w http.ResponseWriter, r *http.Request, err error) (status int, detail string) {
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
		status, detail = http.StatusInternalServerError, "internal error; the server's log has it under request "+w.Header().Get(RequestIDHeader)
	}
	if status >= http.StatusInternalServerError {
		slog.Error("a request failed", "method", r.Method, "path", r.URL.Path, "request_id", w.Header().Get(RequestIDHeader), "error", err)
	}
	return status, detail
}

// ErrorResponse is the body of every error.
type ErrorResponse struct {
	Detail string `json:"detail" example:"what is wrong, naming the field and the cause"`
}

// WriteDetail answers with an ErrorResponse.
func WriteDetail(w http.ResponseWriter, status int, detail string) {
	Write(w, status, jsonx.Encode(ErrorResponse{Detail: detail}))
}

// Write answers with JSON as it is.
func Write(w http.ResponseWriter, status int, body json.RawMessage) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has left needs no answer
}

// Reply answers 200 with body, unless there is an error.
func Reply(w http.ResponseWriter, body json.RawMessage, err error) error {
	if err == nil {
		Write(w, http.StatusOK, jsonx.ForClients(body))
	}
	return err
}

// ReplyEmpty answers 204, unless there is an error.
func ReplyEmpty(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// SetPagination tells where the next page starts. As on the official server, the total counts only as far as
// the first item of that page, so that a search need not count every match.
func SetPagination(w http.ResponseWriter, page listing.Page, shown int, more bool) {
	total := page.Offset + shown
	if more {
		w.Header().Set("X-Pagination-Next", strconv.Itoa(total))
		total++
	}
	w.Header().Set("X-Pagination-Total", strconv.Itoa(total))
}

// refused answers if err is a refusal.
func refused(w http.ResponseWriter, err error) bool {
	refusal, ok := errors.AsType[*auth.Refusal](err)
	if ok {
		for name, value := range refusal.Header {
			w.Header().Set(name, value)
		}
		WriteDetail(w, refusal.Status, refusal.Detail)
	}
	return ok
}

// CloseReason shortens a text to what a WebSocket's close frame has room for.
func CloseReason(text string) string {
	const maxBytes = 123
	return strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
}
