package httpx

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-chi/chi/v5"
	"github.com/google/uuid"

	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// MaxDepth leaves the graph libraries' serializers, which stop at about 255, room for their own wrapping.
const MaxDepth = 200

// ReadBody returns the body as valid, compact JSON. An empty one is {}.
func ReadBody(r *http.Request) (json.RawMessage, error) {
	raw, err := BufferBody(r)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge || fault.Is(err, fault.TooMany) || fault.Is(err, fault.Timeout) {
		return nil, err
	} else if err != nil {
		return nil, fault.New(fault.Unsuitable, "body: it was cut off: %w", err)
	}
	raw = bytes.TrimSpace(bytes.TrimPrefix(raw, []byte("\xef\xbb\xbf")))
	if len(raw) == 0 || string(raw) == "null" {
		return json.RawMessage("{}"), nil
	}
	if !utf8.Valid(raw) {
		return nil, fault.New(fault.Invalid, "body: it is not UTF-8")
	}
	if jsonx.Depth(raw) > MaxDepth {
		return nil, fault.New(fault.Invalid, "body: it nests more than %d levels deep", MaxDepth)
	}
	if err := CheckValues(r, raw); err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	if json.Compact(&compact, raw) != nil {
		return nil, syntaxFault(raw)
	}
	return jsonx.ReplaceLoneSurrogates(compact.Bytes()), nil
}

func syntaxFault(raw []byte) error {
	err := json.Unmarshal(raw, new(json.RawMessage))
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return fault.New(fault.Invalid, "body: it is not JSON: %w", err)
	}
	if rest := raw[max(syntax.Offset-1, 0):]; bytes.HasPrefix(rest, []byte("NaN")) || bytes.HasPrefix(rest, []byte("Infinity")) {
		return fault.New(fault.Invalid, "body: JSON has no NaN or Infinity (at byte %d); send null or a string", syntax.Offset)
	}
	return fault.New(fault.Invalid, "body: it is not JSON: %w (at byte %d)", err, syntax.Offset)
}

// Body decodes and checks the body.
func Body[T any](r *http.Request) (body T, err error) {
	raw, err := ReadBody(r)
	if err == nil {
		err = decode.JSON(raw, &body)
	}
	return body, err
}

// Query decodes and checks the URL's query.
func Query[T any](r *http.Request) (query T, err error) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return query, fault.New(fault.Invalid, "query: %w", err)
	}
	err = decode.Query(values, &query)
	return query, err
}

// PathText returns a path parameter. The router matches on the escaped path if it differs from the usual escaping.
func PathText(r *http.Request, name string) string {
	text := chi.URLParam(r, name)
	if unescaped, err := url.PathUnescape(text); err == nil && r.URL.RawPath != "" {
		return unescaped
	}
	return text
}

// PathUUID returns uuid.Nil if the route has no such parameter.
func PathUUID(r *http.Request, name string) (uuid.UUID, error) {
	text := PathText(r, name)
	if !HasParameter(r, name) {
		return uuid.Nil, nil
	}
	id, err := uuid.Parse(text)
	if err != nil {
		return uuid.Nil, fault.New(fault.Invalid, "%s: expected a UUID, got %.60q", name, text)
	}
	if id == uuid.Nil {
		return uuid.Nil, fault.New(fault.NotFound, "%s: nothing has the id %s", name, id)
	}
	return id, nil
}

// HasParameter reports whether the route's pattern has the parameter.
func HasParameter(r *http.Request, name string) bool {
	return slices.Contains(chi.RouteContext(r.Context()).URLParams.Keys, name)
}

// Idempotency ties the request's Idempotency-Key, if any, to what it asks for.
func Idempotency(r *http.Request, scope string, body json.RawMessage) *queue.Idempotency {
	key := r.Header.Get("Idempotency-Key")
	if key == "" {
		return nil
	}
	return queue.NewIdempotency(Caller(r.Context()), scope, key, body)
}

// SetBody lets a body that has been read be read again.
func SetBody(r *http.Request, body []byte) { r.Body = io.NopCloser(bytes.NewReader(body)) }

// IsWebSocket reports whether the request asks for a WebSocket.
func IsWebSocket(r *http.Request) bool {
	return strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Upgrade"), ",")), "websocket")
}
