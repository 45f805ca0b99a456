package config

import (
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"
)

func settingsOf(env map[string]string) (Settings, error) {
	return ReadSettings(func(name string) string { return env[name] })
}

func TestSettings(t *testing.T) {
	want := Settings{
		Durability: "async", Workers: runtime.GOMAXPROCS(0), JobsPerWorker: 10, WorkerMemory: 2 << 30,
		RunTimeout: 24 * time.Hour, ShutdownGrace: 3 * time.Minute, ResumableTTL: 2 * time.Minute,
		Lease: 10 * time.Second, Heartbeat: 5 * time.Second, MaxRetries: 3, MaxBodyBytes: 300 << 20,
		Limits: Limits{BufferedBodyBytes: 512 << 20, JSONValues: 2_000_000, QueuedRuns: 100_000, OpenStreams: 10_000, ClientTimeout: 30 * time.Second},
	}
	got, err := settingsOf(nil)
	same(t, err, nil)
	same(t, got, want)

	got, err = settingsOf(map[string]string{
		"POSTGRES_URI": "postgresql+asyncpg://a/b", "DATABASE_URL": "sqlite:///x", "CAIRN_LEASE_SECONDS": "0.25", "LOG_JSON": "True",
		"LOG_LEVEL": "WARNING", "CORS_ALLOW_ORIGINS": "https://a, https://b,", "CAIRN_WORKER_MEMORY_MB": "0", "CAIRN_RELEASE": "shop/agent:1.2+b7",
	})
	want.DatabaseURI, want.Lease, want.LogJSON, want.LogLevel = "postgresql+asyncpg://a/b", 250*time.Millisecond, true, slog.LevelWarn
	want.CORSAllowOrigins, want.WorkerMemory, want.Release = []string{"https://a", "https://b"}, 0, "shop/agent:1.2+b7"
	same(t, err, nil)
	same(t, got, want)
}

func TestBadSettingsAreAllNamed(t *testing.T) {
	bad := map[string]string{
		"DATABASE_URI": "mysql://a/b", "CAIRN_DURABILITY": "never", "CAIRN_WORKERS": "0", "N_JOBS_PER_WORKER": "1.5",
		"CAIRN_LEASE_SECONDS": "NaN", "BG_JOB_TIMEOUT_SECS": "1e99", "BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS": "3601",
		"LOG_JSON": "maybe", "LOG_LEVEL": "loud", "CAIRN_RELEASE": "$(VERSION)",
	}
	_, err := settingsOf(bad)
	for name := range bad {
		mentions(t, err, name+": must be")
	}
}

func TestTheGraphsOwnDatabaseIsLeftAlone(t *testing.T) {
	for _, name := range []string{"DATABASE_URI", "POSTGRES_URI", "POSTGRES_URI_CUSTOM"} {
		t.Setenv(name, "")
	}
	p := mustLoad(t, oneGraph+`, "env": ".env"`, "DATABASE_URL=postgres://graph/db\nN_JOBS_PER_WORKER=4")
	for _, fromShell := range []string{"", "postgres://shell/db"} {
		t.Setenv("DATABASE_URL", fromShell)
		got, err := p.Settings()
		same(t, []any{err, got.DatabaseURI, got.JobsPerWorker}, []any{nil, fromShell, 4})
	}
	same(t, p.Getenv("DATABASE_URL"), "postgres://graph/db")
}

func TestTracingNeedsMoreThanAKey(t *testing.T) {
	for variable, want := range map[string]bool{"LANGSMITH_TRACING": true, "LANGSMITH_API_KEY": false} {
		settings, err := ReadSettings(func(name string) string { return map[string]string{variable: "true"}[name] })
		same(t, []any{settings.Tracing, err}, []any{want, nil})
	}
}

func TestAutoRestore(t *testing.T) {
	read := func(value string) (Settings, error) {
		return ReadSettings(func(name string) string { return map[string]string{"CAIRN_AUTO_RESTORE": value}[name] })
	}
	for value, want := range map[string]Integrity{
		"":                {},
		"damage":          {RestoreOnDamage: true},
		"Failure":         {RestoreOnFailure: true},
		"failure, damage": {RestoreOnDamage: true, RestoreOnFailure: true},
	} {
		if settings, err := read(value); err != nil || settings.Integrity != want {
			t.Errorf("%q gives %+v, %v", value, settings.Integrity, err)
		}
	}
	if _, err := read("true"); err == nil || !strings.Contains(err.Error(), "CAIRN_AUTO_RESTORE: must be damage, failure") {
		t.Errorf("error = %v, want the choices", err)
	}
}
