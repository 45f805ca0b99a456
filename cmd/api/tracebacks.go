package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
)

// rawTracebacks prints a record's traceback under its line, where a text handler would quote it.
type rawTracebacks struct {
	slog.Handler
	out io.Writer
	mu  *sync.Mutex
}

func (h rawTracebacks) Handle(ctx context.Context, record slog.Record) error {
	var traceback string
	line := slog.NewRecord(record.Time, record.Level, record.Message, record.PC)
	for attr := range record.Attrs {
		if attr.Key == "traceback" {
			traceback = strings.TrimRight(attr.Value.String(), "\n")
		} else {
			line.AddAttrs(attr)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	err := h.Handler.Handle(ctx, line)
	if err == nil && traceback != "" {
		_, err = fmt.Fprintln(h.out, traceback)
	}
	return err
}

func (h rawTracebacks) WithAttrs(attrs []slog.Attr) slog.Handler {
	return rawTracebacks{h.Handler.WithAttrs(attrs), h.out, h.mu}
}

func (h rawTracebacks) WithGroup(name string) slog.Handler {
	return rawTracebacks{h.Handler.WithGroup(name), h.out, h.mu}
}
