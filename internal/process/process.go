// Package process sets up a program that is Cairn alone: its signals, its logger and its secrets.
package process

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/lmittmann/tint"

	"github.com/cairn-server/cairn/internal/config"
)

// HideSecrets keeps the project's code from reading the secrets in this process's environment, or warns
// that it cannot. Only the first call does anything.
var HideSecrets = sync.OnceFunc(func() {
	if err := hideSecrets(); err != nil {
		fmt.Fprintln(os.Stderr, "cairn: other processes of this user may be able to read the server's secrets:", err)
	}
})

// Signals has a context that ends at the first SIGINT or SIGTERM, and one that ends at the second.
type Signals struct {
	Stop, Hurry context.Context
}

// WatchSignals takes over the first two signals. A third ends the process.
func WatchSignals() Signals {
	stop, stopNow := context.WithCancel(context.Background())
	hurry, hurryNow := context.WithCancel(context.Background())
	received := make(chan os.Signal, 2)
	signal.Notify(received, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-received
		stopNow()
		<-received
		hurryNow()
		signal.Stop(received)
	}()
	return Signals{Stop: stop, Hurry: hurry}
}

// SetUpLogging sets the default logger, which writes to standard error.
func SetUpLogging(settings config.Settings) {
	if settings.LogJSON {
		slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: settings.LogLevel})))
		return
	}
	info, err := os.Stderr.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0
	text := tint.NewTextHandler(os.Stderr, &tint.Options{Level: settings.LogLevel, TimeFormat: time.DateTime, NoColor: !terminal})
	slog.SetDefault(slog.New(rawTracebacks{text, os.Stderr, new(sync.Mutex)}))
}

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
