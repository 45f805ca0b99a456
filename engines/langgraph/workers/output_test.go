package workers

import (
	"log/slog"
	"strings"
	"testing"
)

func TestRelayKeepsARecordsLevel(t *testing.T) {
	for line, want := range map[string]string{
		"printed": "level=INFO msg=printed",
		recordMark + `{"level": 30, "message": "m"}`:                   "level=WARN msg=m",
		recordMark + `{"level": 50, "message": "m", "traceback": "t"}`: "level=ERROR msg=m traceback=t",
	} {
		var out strings.Builder
		relay(slog.New(slog.NewTextHandler(&out, nil)), []byte(line))
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q: got %q, want %q", line, out.String(), want)
		}
	}
}
