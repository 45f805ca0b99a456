package cairn

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/db"
)

const echoProject = "testdata/echo"

// TestMain gives the example, which has no testing.T, the environment that a user's shell would.
func TestMain(m *testing.M) {
	uri, python := os.Getenv("CAIRN_TEST_DATABASE_URI"), os.Getenv("CAIRN_TEST_PYTHON")
	if uri == "" || python == "" {
		log.Fatal("CAIRN_TEST_DATABASE_URI or CAIRN_TEST_PYTHON is not set: run the tests with `make test`")
	}
	schema := "test_" + strings.ToLower(rand.Text())
	for name, value := range map[string]string{
		"DATABASE_URI": uri, "CAIRN_SCHEMA": schema, "CAIRN_WORKERS": "1", "VIRTUAL_ENV": filepath.Dir(filepath.Dir(python)),
		"LANGSMITH_TRACING": "false", "REDIS_URI": "", "CAIRN_AUTH": "",
	} {
		if err := os.Setenv(name, value); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()

	database, err := db.Open(context.Background(), db.Options{URI: uri})
	if err == nil {
		_, err = database.Exec(context.Background(), "DROP SCHEMA IF EXISTS "+schema+" CASCADE")
		database.Close()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func TestNewRefusesAReplicaThatWouldDoNothing(t *testing.T) {
	t.Setenv("N_JOBS_PER_WORKER", "0")
	if _, err := New(t.Context(), Config{Project: echoProject, Role: RoleWorker}); err == nil || !strings.Contains(err.Error(), "N_JOBS_PER_WORKER=0") {
		t.Errorf("error = %v, want one that names the variable", err)
	}
}

func TestNewRefusesABadConfig(t *testing.T) {
	for name, tc := range map[string]struct {
		config Config
		want   string
	}{
		"no project":                  {Config{Project: t.TempDir()}, "langgraph.json"},
		"an unknown role":             {Config{Project: echoProject, Role: "both"}, `not "both"`},
		"no auth and no address":      {Config{Project: echoProject}, "CAIRN_AUTH=none"},
		"an address that has no port": {Config{Project: echoProject, Addr: "127.0.0.1"}, "missing port"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := New(t.Context(), tc.config); err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("error = %v, want one with %q", err, tc.want)
			}
		})
	}
}

func TestAnAppThatNeverStartedReleasesItsPort(t *testing.T) {
	app, err := New(t.Context(), Config{Project: echoProject, Addr: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	app.Stop(t.Context())
	app.Stop(t.Context())
	listener, err := net.Listen("tcp", strings.TrimPrefix(app.URL(), "http://"))
	if err != nil {
		t.Fatal(err)
	}
	_ = listener.Close()
	if err := app.Start(t.Context()); err == nil {
		t.Error("a stopped App started")
	}
}

func TestStopCutsOffTheStreamsOfAnotherServer(t *testing.T) {
	t.Setenv("CAIRN_AUTH", "none")
	app, err := New(t.Context(), Config{Project: echoProject})
	if err != nil {
		t.Fatal(err)
	}
	defer app.Stop(t.Context())
	if err := app.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(app.Handler())
	defer server.Close()
	send := func(method, path, body string, want int) io.Reader {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), method, server.URL+path, strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		response, err := server.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = response.Body.Close() })
		if response.StatusCode != want {
			t.Fatalf("%s %s: status = %d, want %d", method, path, response.StatusCode, want)
		}
		return response.Body
	}

	thread := uuid.NewString()
	send(http.MethodPost, "/threads", `{"thread_id": "`+thread+`"}`, http.StatusOK)
	stream := send(http.MethodGet, "/threads/"+thread+"/stream", "", http.StatusOK)
	app.Stop(t.Context())
	if _, err := io.ReadAll(stream); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the stream ended with %v, want it cut off", err)
	}
	send(http.MethodGet, "/ok", "", http.StatusServiceUnavailable)
	if err := app.Wait(t.Context()); err != nil {
		t.Errorf("Wait = %v after Stop, want nil", err)
	}
}
