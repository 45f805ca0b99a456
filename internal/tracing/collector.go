package tracing

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

const maxTries = 3

// collector sends OTLP over HTTP or gRPC. It replaces the SDK's exporters, because even the one for
// HTTP links all of gRPC, which would cost every replica memory whether it traces or not.
type collector struct {
	client           *http.Client
	url              string
	header           http.Header
	grpc, json, gzip bool
}

func (*collector) Start(context.Context) error { return nil }

func (c *collector) Stop(context.Context) error {
	c.client.CloseIdleConnections()
	return nil
}

func (c *collector) UploadTraces(ctx context.Context, spans []*otlp.ResourceSpans) error {
	message, err := c.marshal(spans)
	if err != nil {
		return err
	}
	for try := 1; ; try++ {
		again, err := c.post(ctx, message)
		if !again || try == maxTries {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(time.Duration(try) * time.Second):
		}
	}
}

func (c *collector) marshal(spans []*otlp.ResourceSpans) ([]byte, error) {
	// On the wire this is an ExportTraceServiceRequest.
	request := &otlp.TracesData{ResourceSpans: spans}
	if c.json {
		return marshalJSON(request)
	}
	return proto.Marshal(request)
}

// post reports whether a failure is one that the protocol allows to be tried again.
func (c *collector) post(ctx context.Context, message []byte) (again bool, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(c.encode(message)))
	if err != nil {
		return false, err
	}
	request.Header = c.header.Clone()
	response, err := c.client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return true, fmt.Errorf("reach the collector: %w", failure.Err) // without the URL, which may hold a key
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, 1<<20)) // trailers follow the body
	if status := response.StatusCode; status/100 != 2 {
		return slices.Contains([]int{429, 502, 503, 504}, status), fmt.Errorf("the collector answered %s", response.Status)
	}
	field := func(name string) string { return cmp.Or(response.Trailer.Get(name), response.Header.Get(name)) }
	if status := field("Grpc-Status"); c.grpc && status != "0" {
		const unavailable = "14"
		return status == unavailable, fmt.Errorf("the collector answered with gRPC status %q %s", status, field("Grpc-Message"))
	}
	return false, nil
}

func (c *collector) encode(message []byte) []byte {
	var compressed byte
	if c.gzip {
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		_, _ = writer.Write(message) // writing to a buffer cannot fail
		_ = writer.Close()
		message, compressed = packed.Bytes(), 1
	}
	if c.grpc {
		return append(binary.BigEndian.AppendUint32([]byte{compressed}, uint32(len(message))), message...)
	}
	return message
}
