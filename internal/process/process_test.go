package process

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
)

func TestATracebackIsPrintedUnderItsLine(t *testing.T) {
	var out strings.Builder
	slog.New(rawTracebacks{slog.NewTextHandler(&out, nil), &out, new(sync.Mutex)}).With("run", 1).Error("failed", "traceback", "a\n  b\n")
	if !strings.HasSuffix(out.String(), "msg=failed run=1\na\n  b\n") {
		t.Errorf("got %q", out.String())
	}
}
