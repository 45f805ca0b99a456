package workers

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"os/exec"

	"github.com/cairn-server/cairn/engines"
)

// logWriter logs what a worker prints, line by line.
type logWriter struct {
	cmd     *exec.Cmd
	pending []byte
}

func (w *logWriter) Write(data []byte) (int, error) {
	const maxLine = 1 << 20
	w.pending = append(w.pending, data...)
	for {
		line, rest, whole := bytes.Cut(w.pending, []byte("\n"))
		if !whole && len(line) < maxLine {
			return len(data), nil
		}
		relay(slog.With("worker", w.cmd.Process.Pid), line)
		w.pending = rest
	}
}

// flush logs a last line that has no end.
func (w *logWriter) flush() {
	if len(w.pending) > 0 {
		_, _ = w.Write([]byte("\n"))
	}
}

// recordMark precedes a record of the worker's logging, as JSON up to the line's end.
const recordMark = "\x1e"

func relay(log *slog.Logger, line []byte) {
	var record struct {
		Level     int            `json:"level"`
		Message   string         `json:"message"`
		Traceback string         `json:"traceback"`
		IDs       engines.LogIDs `json:"ids"`
	}
	printed, marked, _ := bytes.Cut(line, []byte(recordMark))
	if json.Unmarshal(marked, &record) != nil {
		log.Info(string(line))
		return
	}
	if len(printed) > 0 {
		log.Info(string(printed))
	}
	attrs := record.IDs.Attrs()
	if record.Traceback != "" {
		attrs = append(attrs, "traceback", record.Traceback)
	}
	// Python's levels go from 10 to 40 in tens, and slog's from -4 to 8 in fours.
	level := slog.Level((record.Level/10 - 2) * 4)
	log.Log(context.Background(), min(level, slog.LevelError), record.Message, attrs...)
}
