package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"unicode/utf8"

	"github.com/go-chi/chi/v5"
	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// maxDepth leaves the graph libraries' serializers, which stop at about 255, room for their own wrapping.
const maxDepth = 200

// readBody returns the body as valid, compact JSON. An empty one is {}.
func readBody(r *http.Request) (json.RawMessage, error) {
	raw, err := bufferBody(r)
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
	if jsonx.Depth(raw) > maxDepth {
		return nil, fault.New(fault.Invalid, "body: it nests more than %d levels deep", maxDepth)
	}
	if err := checkValues(r, raw); err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	if json.Compact(&compact, raw) != nil {
		return nil, syntaxFault(raw)
	}
	return jsonx.MendSurrogates(compact.Bytes()), nil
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

func bodyOf[T any](r *http.Request) (body T, err error) {
	raw, err := readBody(r)
	if err == nil {
		err = decode.JSON(raw, &body)
	}
	return body, err
}

func queryOf[T any](r *http.Request) (query T, err error) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return query, fault.New(fault.Invalid, "query: %w", err)
	}
	err = decode.Query(values, &query)
	return query, err
}

// pathText returns a path parameter. The router matches on the escaped path if it differs from the usual escaping.
func pathText(r *http.Request, name string) string {
	text := chi.URLParam(r, name)
	if unescaped, err := url.PathUnescape(text); err == nil && r.URL.RawPath != "" {
		return unescaped
	}
	return text
}

// pathUUID returns uuid.Nil if the route has no such parameter.
func pathUUID(r *http.Request, name string) (uuid.UUID, error) {
	text := pathText(r, name)
	if !hasParameter(r, name) {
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

func hasParameter(r *http.Request, name string) bool {
	return slices.Contains(chi.RouteContext(r.Context()).URLParams.Keys, name)
}

func (s *Server) pathThread(r *http.Request) (resources.Thread, error) {
	id, err := pathUUID(r, "thread_id")
	if err != nil {
		return resources.Thread{}, err
	}
	return s.options.Threads.Get(r.Context(), callerOf(r), id)
}

// idempotencyOf ties the request's Idempotency-Key, if any, to what it asks for.
func idempotencyOf(r *http.Request, scope string, body json.RawMessage) *resources.Idempotency {
	key := r.Header.Get("Idempotency-Key")
	if key == "" {
		return nil
	}
	return resources.NewIdempotency(callerOf(r), scope, key, body)
}
