package panics

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cairn-server/cairn/internal/metrics"
)

func TestCatchTurnsAPanicIntoACountedError(t *testing.T) {
	recovered.Reset()
	err := Catch("divide", func() error { panic("password") })
	if !errors.Is(err, ErrRecovered) || !strings.Contains(err.Error(), "divide") || strings.Contains(err.Error(), "password") {
		t.Errorf("error = %v, want ErrRecovered with the task and without the panic's value", err)
	}
	scrape := httptest.NewRecorder()
	metrics.Handler().ServeHTTP(scrape, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	if want := `cairn_panics_total{task="divide"} 1`; !strings.Contains(scrape.Body.String(), want) {
		t.Errorf("the metrics lack %s", want)
	}
}

func TestCatchReturnsAnOrdinaryError(t *testing.T) {
	if err := Catch("read", func() error { return io.EOF }); !errors.Is(err, io.EOF) || errors.Is(err, ErrRecovered) {
		t.Errorf("error = %v, want io.EOF", err)
	}
}

func TestLoopStartsAgainUntilItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		Loop(t.Context(), "count", func(context.Context) {
			calls++
			if calls < 3 {
				panic("not yet")
			}
		})
		if calls != 3 {
			t.Errorf("calls = %d, want 3", calls)
		}
	})
}

func TestLoopThatAlwaysPanicsEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	Loop(ctx, "fail", func(context.Context) {
		cancel()
		panic("always")
	})
}
