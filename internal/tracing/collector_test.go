package tracing

import (
	"compress/gzip"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

type env map[string]string

func (e env) collector() (*collector, error) {
	return collectorOf(func(name string) string { return e[name] })
}

func (e env) upload(t *testing.T) error {
	t.Helper()
	c, err := e.collector()
	if err != nil {
		t.Fatal(err)
	}
	defer c.client.CloseIdleConnections()
	return c.UploadTraces(t.Context(), []*otlp.ResourceSpans{{SchemaUrl: "sample"}})
}

func TestWhereTracesGo(t *testing.T) {
	const all, traces = sharedPrefix + "ENDPOINT", forTraces + "ENDPOINT"
	for _, tc := range []struct {
		env  env
		want string
	}{
		{env{}, ""},
		{env{all: "http://c", "OTEL_SDK_DISABLED": "TRUE"}, ""},
		{env{all: "http://c", "OTEL_TRACES_EXPORTER": "none"}, ""},
		{env{all: "http://c/otel/"}, "http://c/otel/v1/traces"},
		{env{all: "http://c", traces: "https://d/in"}, "https://d/in"},
		{env{all: "c:4317", sharedPrefix + "PROTOCOL": "grpc"}, "https://c:4317/opentelemetry.proto.collector.trace.v1.TraceService/Export"},
	} {
		c, err := tc.env.collector()
		if err != nil || (c == nil) != (tc.want == "") || c != nil && c.url != tc.want {
			t.Errorf("%v: got %v, %v; want %q", tc.env, c, err, tc.want)
		}
	}
}

func TestABadSettingIsNamedAndNotQuoted(t *testing.T) {
	for _, setting := range []string{"ENDPOINT", "PROTOCOL", "COMPRESSION", "HEADERS", "TIMEOUT", "CERTIFICATE"} {
		_, err := env{sharedPrefix + "ENDPOINT": "http://c", forTraces + setting: "hush"}.collector()
		if err == nil || !strings.Contains(err.Error(), forTraces+setting) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v", setting, err)
		}
	}
}

func TestGRPCOverTLSWithCompression(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		prefix := make([]byte, 5)
		_, _ = io.ReadFull(r.Body, prefix)
		var sent otlp.TracesData
		if unpacked, err := gzip.NewReader(r.Body); err == nil {
			message, _ := io.ReadAll(unpacked)
			_ = proto.Unmarshal(message, &sent)
		}
		if r.ProtoMajor != 2 || prefix[0] != 1 || len(sent.ResourceSpans) != 1 {
			t.Errorf("got %s, prefix %v, %v", r.Proto, prefix, &sent)
		}
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", r.Header.Get("Answer"))
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	settings := env{sharedPrefix + "ENDPOINT": server.URL, sharedPrefix + "PROTOCOL": "grpc", sharedPrefix + "COMPRESSION": "gzip", sharedPrefix + "CERTIFICATE": authority}
	for status, succeeds := range map[string]bool{"0": true, "16": false} {
		settings[sharedPrefix+"HEADERS"] = "answer=" + status
		if err := settings.upload(t); (err == nil) != succeeds {
			t.Errorf("status %s: got %v", status, err)
		}
	}
}

func TestJSONHasHexadecimalIDsAndNumberedKinds(t *testing.T) {
	received := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- r.URL.Path + " " + r.Header.Get("Content-Type") + " " + string(body)
	}))
	defer server.Close()
	c, err := env{sharedPrefix + "ENDPOINT": server.URL, sharedPrefix + "PROTOCOL": "http/json"}.collector()
	if err != nil {
		t.Fatal(err)
	}
	span := &otlp.Span{
		TraceId: []byte{0xab, 1}, SpanId: []byte{0xcd, 2}, ParentSpanId: []byte{0xef, 3}, Kind: otlp.Span_SPAN_KIND_SERVER,
		StartTimeUnixNano: 1800000000000000001, Links: []*otlp.Span_Link{{SpanId: []byte{4}}},
	}
	if err := c.UploadTraces(t.Context(), []*otlp.ResourceSpans{{ScopeSpans: []*otlp.ScopeSpans{{Spans: []*otlp.Span{span}}}}}); err != nil {
		t.Fatal(err)
	}
	const want = `/v1/traces application/json {"resourceSpans":[{"scopeSpans":[{"spans":[{"kind":2,"links":[{"spanId":"04"}],` +
		`"parentSpanId":"ef03","spanId":"cd02","startTimeUnixNano":"1800000000000000001","traceId":"ab01"}]}]}]}`
	if got := <-received; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOnlyAPassingFailureIsRetried(t *testing.T) {
	for status, want := range map[int]int32{http.StatusServiceUnavailable: 2, http.StatusUnauthorized: 1} {
		var tries atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if tries.Add(1) == 1 {
				w.WriteHeader(status)
			}
		}))
		err := env{sharedPrefix + "ENDPOINT": server.URL}.upload(t)
		server.Close()
		if tries.Load() != want || (err == nil) != (want == 2) {
			t.Errorf("status %d: %d tries, %v", status, tries.Load(), err)
		}
	}
}
