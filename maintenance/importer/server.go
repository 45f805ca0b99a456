package importer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/resources"
)

const (
	pageSize     = 100
	requestTries = 5
)

// server reads a live Agent Server through its API.
type server struct {
	base    string
	headers http.Header
	client  *http.Client
}

// OpenServer returns the source at a URL. Every request has the headers.
func OpenServer(address string, headers http.Header) (Source, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || parsed.RawQuery != "" || parsed.Fragment != "" {
		return nil, errors.New("expected a server's URL, such as https://agents.example.com, without a query")
	}
	// A redirect could take the credentials elsewhere.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &server{strings.TrimRight(address, "/"), headers, &http.Client{Timeout: 5 * time.Minute, CheckRedirect: stay}}, nil
}

func (s *server) Close() { s.client.CloseIdleConnections() }

func (s *server) Limits() string {
	return `An API gives each thread's current state, as JSON. It does not give earlier checkpoints, runs, TTLs, embeddings,
the state of subgraphs, or pending interrupts: a paused thread asks again when it is run without input.
It shows only what these credentials may see.`
}

// refusal is an answer other than 200.
type refusal struct {
	request string
	status  int
	body    []byte
}

func (r *refusal) Error() string {
	text := fmt.Sprintf("%s: the source answered %d %.300q", r.request, r.status, bytes.TrimSpace(r.body))
	if r.status == http.StatusUnauthorized || r.status == http.StatusForbidden {
		text += "; give credentials with CAIRN_IMPORT_API_KEY or --header"
	}
	return text
}

func statusOf(err error) int {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.status
	}
	return 0
}

// optional is for routes that not every server has.
func optional(err error) error {
	switch statusOf(err) {
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return fmt.Errorf("%w (%w)", errNotServed, err)
	}
	return err
}

// ask sends a GET, or with a body a POST. It waits for a source that is busy.
func (s *server) ask(ctx context.Context, path string, body map[string]any, answer any) (err error) {
	for try := 1; ; try++ {
		err = s.askOnce(ctx, path, body, answer)
		switch statusOf(err) {
		case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		default:
			return err
		}
		if try == requestTries {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second << try / 2):
		}
	}
}

func (s *server) askOnce(ctx context.Context, path string, body map[string]any, answer any) error {
	method, content := http.MethodGet, io.Reader(nil)
	if body != nil {
		method, content = http.MethodPost, bytes.NewReader(jsonx.Encode(body))
	}
	request, err := http.NewRequestWithContext(ctx, method, s.base+path, content)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	maps.Copy(request.Header, s.headers)
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return &refusal{method + " " + path, response.StatusCode, text}
	}
	// Stored states are split at line breaks, so they must have none.
	var compact bytes.Buffer
	if err = json.Compact(&compact, text); err == nil {
		err = json.Unmarshal(compact.Bytes(), answer)
	}
	if err != nil {
		return fmt.Errorf("%s %s: the answer is not an Agent Server's: %w", method, path, err)
	}
	return nil
}

// pages visits each thing once, until a page has nothing new: a server may cap the limit, or ignore the offset.
func pages[T any](fetch func(paging map[string]any) ([]T, error), name func(T) string, visit func([]T) error) error {
	seen := map[string]bool{}
	for offset := 0; ; {
		page, err := fetch(map[string]any{"limit": pageSize, "offset": offset})
		if err != nil {
			return err
		}
		offset += len(page)
		var fresh []T
		for _, thing := range page {
			if !seen[name(thing)] {
				seen[name(thing)], fresh = true, append(fresh, thing)
			}
		}
		if fresh == nil {
			return nil
		}
		if err := visit(fresh); err != nil {
			return err
		}
	}
}

// search lists a route's things, oldest first, so that those made meanwhile move no page.
func search[T any](ctx context.Context, s *server, path string, name func(T) string) (all []T, err error) {
	err = pages(func(body map[string]any) (page []T, err error) {
		if strings.HasSuffix(path, "/search") {
			body["sort_by"], body["sort_order"] = "created_at", "asc"
		}
		err = s.ask(ctx, path, body, &page)
		return page, err
	}, name, func(page []T) error {
		all = append(all, page...)
		return nil
	})
	return all, err
}

func (s *server) assistants(ctx context.Context) ([]assistant, error) {
	found, err := search(ctx, s, "/assistants/search", func(a assistant) string { return a.ID })
	if err != nil {
		return nil, err
	}
	for n, a := range found {
		path := "/assistants/" + url.PathEscape(a.ID) + "/versions"
		found[n].Versions, err = search(ctx, s, path, func(v archive.AssistantVersion) string { return fmt.Sprint(v.Version) })
		if err != nil && !errors.Is(optional(err), errNotServed) {
			return nil, err
		}
	}
	return found, nil
}

func (s *server) threadNames(ctx context.Context) ([]string, error) {
	type listed struct {
		ID string `json:"thread_id"`
	}
	found, err := search(ctx, s, "/threads/search", func(t listed) string { return t.ID })
	names := make([]string, len(found))
	for n, t := range found {
		names[n] = t.ID
	}
	return names, err
}

func (s *server) thread(ctx context.Context, name string, visit func(thread) error) error {
	path := "/threads/" + url.PathEscape(name)
	var row struct {
		Status    string       `json:"status"`
		Metadata  jsonx.Object `json:"metadata"`
		CreatedAt time.Time    `json:"created_at"`
		UpdatedAt time.Time    `json:"updated_at"`
	}
	var state remoteState
	err := s.ask(ctx, path, nil, &row)
	if statusOf(err) == http.StatusNotFound {
		return nil
	} else if err == nil {
		err = s.ask(ctx, path+"/state", nil, &state)
	}
	if status := statusOf(err); status != 0 && status != http.StatusUnauthorized {
		return fault.New(fault.Unsuitable, "%w", err)
	} else if err != nil {
		return err
	}
	if row.UpdatedAt.IsZero() {
		row.UpdatedAt = row.CreatedAt
	}
	t := thread{
		ArchivedThread: resources.ArchivedThread{
			Status: row.Status, Metadata: row.Metadata, CreatedAt: row.CreatedAt, UpdatedAt: row.UpdatedAt, StateUpdatedAt: row.UpdatedAt,
		},
		version: string(jsonx.Encode([]any{state.Checkpoint, state.Next})), size: int64(len(state.Values)), hints: state.Metadata,
	}
	if !isBlank(state.Values) || len(state.Next) > 0 {
		t.write = func(ctx context.Context, draft *draft) (string, error) {
			return seed(ctx, draft, state, s.lastNodes(ctx, path, state))
		}
	}
	return visit(t)
}

// lastNodes names those whose step made the state. It is a hint, and nil if the source does not say.
func (s *server) lastNodes(ctx context.Context, path string, state remoteState) []string {
	var parent remoteState
	if id := state.Parent.Text("checkpoint_id"); id == "" || s.ask(ctx, path+"/state/"+url.PathEscape(id), nil, &parent) != nil {
		return nil
	}
	return parent.Next
}

func (s *server) crons(ctx context.Context) ([]cron, error) {
	found, err := search(ctx, s, "/runs/crons/search", func(c cron) string { return c.ID })
	return found, optional(err)
}

func (s *server) items(ctx context.Context, visit func([]item) error) error {
	return optional(pages(func(body map[string]any) ([]item, error) {
		body["namespace_prefix"], body["refresh_ttl"] = []string{}, false
		var page struct {
			Items []item `json:"items"`
		}
		err := s.ask(ctx, "/store/items/search", body, &page)
		return page.Items, err
	}, func(it item) string { return string(jsonx.Encode([]any{it.Namespace, it.Key})) }, visit))
}
