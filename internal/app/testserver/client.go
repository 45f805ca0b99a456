package testserver

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// requestTimeout only keeps a broken test from hanging. It is far longer than any request should take.
const requestTimeout = time.Minute

// Client sends requests to a replica, and fails its test if one cannot be sent.
// It is a value: With and Bearer return changed copies.
type Client struct {
	t      testing.TB
	url    string
	header http.Header
	// checked says that responses are held against the OpenAPI document.
	checked bool
}

// Client returns a client that sends no credentials. A subtest needs its own.
func (s *Server) Client(t testing.TB) Client {
	return Client{t: t, url: s.URL, header: http.Header{"Content-Type": {"application/json"}}}
}

// With returns a client that also sends the header.
func (c Client) With(name, value string) Client {
	c.header = c.header.Clone()
	c.header.Set(name, value)
	return c
}

// Bearer returns a client that signs in with the token.
func (c Client) Bearer(token string) Client { return c.With("Authorization", "Bearer "+token) }

// Get sends a GET request.
func (c Client) Get(path string) Response {
	c.t.Helper()
	return c.Do(http.MethodGet, path, nil)
}

// Post sends a POST request.
func (c Client) Post(path string, body any) Response {
	c.t.Helper()
	return c.Do(http.MethodPost, path, body)
}

// Do sends a request and reads the whole response.
// A body that is a string or a []byte is sent as it is, nil is no body, and anything else is encoded as JSON.
func (c Client) Do(method, path string, body any) Response {
	c.t.Helper()
	stream := c.Open(method, path, body)
	defer stream.Close()
	response := stream.ReadAll()
	if c.checked {
		if err := checkDocumented(method, path, response); err != nil {
			c.t.Errorf("%s answered %d: %v", response.request, response.Status, err)
		}
	}
	return response
}

// Open is like Do, but returns as soon as the headers have come. The stream is closed when the test ends.
func (c Client) Open(method, path string, body any) *Stream {
	c.t.Helper()
	var data []byte
	switch body := body.(type) {
	case nil:
	case string:
		data = []byte(body)
	case []byte:
		data = body
	default:
		var err error
		data, err = json.Marshal(body)
		must(c.t, err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	c.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(data))
	must(c.t, err)
	request.Header = c.header.Clone()
	request.Host = cmp.Or(c.header.Get("Host"), request.Host)
	// The transport is used directly, so that a test sees a redirect instead of following it.
	response, err := http.DefaultTransport.RoundTrip(request) //nolint:bodyclose // Stream.Close closes it.
	must(c.t, err)
	stream := &Stream{
		Response: Response{t: c.t, request: fmt.Sprintf("%s %.200s", method, path), Status: response.StatusCode, Header: response.Header},
		body:     response.Body, reader: bufio.NewReader(response.Body),
	}
	c.t.Cleanup(stream.Close)
	return stream
}

// Response is a response that has been read to its end.
type Response struct {
	t       testing.TB
	request string
	Status  int
	Header  http.Header
	Body    string
}

// Want ends the test unless the response has the status.
func (r Response) Want(status int) Response {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("%s: status = %d, want %d: %s", r.request, r.Status, status, r.Body)
	}
	return r
}

// OK ends the test unless the status is 200.
func (r Response) OK() Response {
	r.t.Helper()
	return r.Want(http.StatusOK)
}

// Get returns the part of the body at a gjson path.
func (r Response) Get(path string) gjson.Result { return gjson.Get(r.Body, path) }

// Strings returns the items of the array at a gjson path, such as "#.thread_id".
func (r Response) Strings(path string) []string {
	var items []string
	for _, item := range r.Get(path).Array() {
		items = append(items, item.String())
	}
	return items
}

// Event is a server-sent event.
type Event struct{ ID, Name, Data string }

// Get returns the part of the event's data at a gjson path.
func (e Event) Get(path string) gjson.Result { return gjson.Get(e.Data, path) }

// Stream is a response whose body is still arriving. Its Body is empty.
type Stream struct {
	Response
	body   io.Closer
	reader *bufio.Reader
}

// Close disconnects.
func (s *Stream) Close() { s.body.Close() }

// ReadAll waits for the rest of the body.
func (s *Stream) ReadAll() Response {
	s.t.Helper()
	body, err := io.ReadAll(s.reader)
	must(s.t, err)
	response := s.Response
	response.Body = string(body)
	return response
}

// Line waits for the next line, and returns it with its line break.
func (s *Stream) Line() string {
	s.t.Helper()
	line, err := s.reader.ReadString('\n')
	must(s.t, err)
	return line
}

// Next waits for the next event, and skips comments. It returns false when the server has ended the stream.
func (s *Stream) Next() (Event, bool) {
	s.t.Helper()
	var event Event
	var data []string
	for {
		line, err := s.reader.ReadString('\n')
		if err == io.EOF {
			return Event{}, false
		}
		must(s.t, err)
		line = strings.TrimRight(line, "\r\n")
		if line == "" && (data != nil || event.Name != "") {
			event.Data = strings.Join(data, "\n")
			return event, true
		}
		field, value, _ := strings.Cut(line, ":")
		value = strings.TrimPrefix(value, " ")
		switch field {
		case "id":
			event.ID = value
		case "event":
			event.Name = value
		case "data":
			data = append(data, value)
		}
	}
}

// Events waits for the stream to end, and returns the events that have not been read yet.
func (s *Stream) Events() []Event {
	s.t.Helper()
	var events []Event
	for event, ok := s.Next(); ok; event, ok = s.Next() {
		events = append(events, event)
	}
	return events
}
