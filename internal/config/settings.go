package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cairn-server/cairn/internal/keyring"
)

// Settings is what the operator sets through the environment.
type Settings struct {
	// DatabaseURI is "" if Cairn is to start a PostgreSQL of its own.
	DatabaseURI string
	// Schema and PoolSize are zero if unset.
	Schema         string
	PoolSize       int
	RedisURI       string
	RedisKeyPrefix string
	// Keys is nil if the project has neither an encryption key nor encryption handlers.
	Keys *keyring.Keyring

	// Release is "" if the release is to be named after the code.
	Release    string
	Durability string
	Workers    int
	// JobsPerWorker is 0 for a replica that executes no runs.
	JobsPerWorker int
	CronsDisabled bool
	// WorkerMemory is in bytes; 0 means no limit.
	WorkerMemory  int64
	IsolatedLoops bool
	RunTimeout    time.Duration
	ShutdownGrace time.Duration
	ResumableTTL  time.Duration
	Lease         time.Duration
	Heartbeat     time.Duration
	MaxRetries    int
	ResumeDrained bool
	Integrity     Integrity
	// APIURL is where clients reach the server, if the operator says so.
	APIURL string

	Auth         Auth
	MaxBodyBytes int64
	Limits       Limits
	// CORSAllowOrigins is nil if unset.
	CORSAllowOrigins []string
	WebhookSecret    string
	LogLevel         slog.Level
	LogJSON          bool
	OTelDisabled     bool
	// Tracing says whether LangSmith tracing is on, by the same rule as the langsmith library,
	// which does the tracing.
	Tracing bool
}

const (
	fromProcess = "environment variable "
	megabyte    = 1 << 20
)

// Settings reads the settings with Getenv, except that DATABASE_URL is read only from the process.
// In a project's env file it usually names the graph's own database, which Cairn must not use.
func (p *Project) Settings() (Settings, error) {
	server := *p
	server.Env = maps.Clone(p.Env)
	delete(server.Env, "DATABASE_URL")
	return (&variables{getenv: server.Getenv, origin: server.origin, noCustomAuth: p.Auth.Path == nil, hasEncryption: p.Encryption != nil}).settings()
}

// ReadSettings reads the settings without a project. The error has a line for each bad variable.
func ReadSettings(getenv func(string) string) (Settings, error) {
	return (&variables{getenv: getenv, origin: func(string) string { return fromProcess }}).settings()
}

// variables reads typed values and records mistakes. An empty variable counts as unset.
type variables struct {
	getenv   func(string) string
	origin   func(string) string
	mistakes []error
	// noCustomAuth says that the project is known, and has no auth.path.
	noCustomAuth bool
	// hasEncryption says that the project has encryption.path.
	hasEncryption bool
}

func (v *variables) settings() (Settings, error) {
	const forever = time.Duration(math.MaxInt64)
	s := Settings{
		DatabaseURI:    v.databaseURI("DATABASE_URI", "POSTGRES_URI", "POSTGRES_URI_CUSTOM", "DATABASE_URL"),
		Schema:         v.text("CAIRN_SCHEMA"),
		PoolSize:       int(v.integer("LANGGRAPH_POSTGRES_POOL_MAX_SIZE", 0, 1, math.MaxInt32)),
		RedisURI:       cmp.Or(v.text("REDIS_URI"), v.text("REDIS_URI_CUSTOM")),
		RedisKeyPrefix: v.text("REDIS_KEY_PREFIX"),

		Release:       v.release(),
		Durability:    v.choice("CAIRN_DURABILITY", "async", "sync", "exit"),
		Workers:       int(v.integer("CAIRN_WORKERS", int64(runtime.GOMAXPROCS(0)), 1, math.MaxInt32)),
		JobsPerWorker: int(v.integer("N_JOBS_PER_WORKER", 10, 0, math.MaxInt32)),
		CronsDisabled: v.text("FF_CRONS_ENABLED") != "" && !v.flag("FF_CRONS_ENABLED"),
		WorkerMemory:  v.integer("CAIRN_WORKER_MEMORY_MB", 2048, 0, math.MaxInt32) * megabyte,
		IsolatedLoops: v.flag("BG_JOB_ISOLATED_LOOPS"),
		RunTimeout:    v.seconds("BG_JOB_TIMEOUT_SECS", 24*time.Hour, time.Millisecond, forever),
		ShutdownGrace: v.seconds("BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS", 3*time.Minute, 0, time.Hour),
		ResumableTTL:  v.seconds("RESUMABLE_STREAM_TTL_SECONDS", 2*time.Minute, time.Millisecond, forever),
		Lease:         v.seconds("CAIRN_LEASE_SECONDS", 10*time.Second, time.Millisecond, forever),
		Heartbeat:     v.seconds("CAIRN_HEARTBEAT_SECONDS", 5*time.Second, time.Millisecond, forever),
		MaxRetries:    int(v.integer("BG_JOB_MAX_RETRIES", 3, 0, math.MaxInt32)),
		ResumeDrained: v.flag("FF_RESUME_DRAINED_RUNS"),
		Integrity:     v.integrity(),
		APIURL:        v.text("LANGGRAPH_API_URL"),

		Auth:             v.auth(),
		MaxBodyBytes:     v.integer("HTTP_MAX_REQUEST_BODY_BYTES", 300*megabyte, 1, math.MaxInt64),
		CORSAllowOrigins: v.list("CORS_ALLOW_ORIGINS"),
		WebhookSecret:    v.getenv("CAIRN_WEBHOOK_SECRET"),
		LogLevel:         logLevels[v.choice("LOG_LEVEL", "info", "trace", "debug", "warn", "warning", "error", "critical", "fatal")],
		LogJSON:          v.flag("LOG_JSON"),
		OTelDisabled:     v.flag("CAIRN_OTEL_DISABLED"),
		Tracing:          cmp.Or(v.text("LANGSMITH_TRACING_V2"), v.text("LANGCHAIN_TRACING_V2"), v.text("LANGSMITH_TRACING"), v.text("LANGCHAIN_TRACING")) == "true",
	}
	s.Keys = v.keyring(s.Auth)
	s.Limits = v.limits(s.MaxBodyBytes)
	return s, errors.Join(v.mistakes...)
}

// logLevels has the names of Python's and Node's loggers, since graphs share the variable.
var logLevels = map[string]slog.Level{
	"trace": slog.LevelDebug, "debug": slog.LevelDebug,
	"info": slog.LevelInfo,
	"warn": slog.LevelWarn, "warning": slog.LevelWarn,
	"error": slog.LevelError, "critical": slog.LevelError, "fatal": slog.LevelError,
}

func (v *variables) text(name string) string { return strings.TrimSpace(v.getenv(name)) }

func (v *variables) fail(name, want, got string) {
	v.mistakes = append(v.mistakes, fmt.Errorf("%s%s: must be %s, not %q", v.origin(name), name, want, got))
}

var (
	uriScheme = regexp.MustCompile(`^[\w+.-]+:`)
	// SQLAlchemy names its driver after a plus sign.
	postgresScheme = regexp.MustCompile(`^postgres(ql)?(\+\w+)?:$`)
)

func (v *variables) databaseURI(names ...string) string {
	for _, name := range names {
		uri := v.text(name)
		if uri == "" {
			continue
		}
		// Only the scheme is shown: the rest may hold a password.
		if scheme := uriScheme.FindString(uri); scheme != "" && !postgresScheme.MatchString(scheme) {
			v.fail(name, "a URI that begins with postgres:// or postgresql://", scheme+"…")
		}
		return uri
	}
	return ""
}

// releaseName admits tags, versions, hashes and names of images.
var releaseName = regexp.MustCompile(`^\w[\w.+:/@-]{0,199}$`)

func (v *variables) release() string {
	name := v.text("CAIRN_RELEASE")
	if name != "" && !releaseName.MatchString(name) {
		v.fail("CAIRN_RELEASE", "up to 200 letters, digits and . _ + : / @ -, beginning with a letter or a digit", name)
	}
	return name
}

// choice returns one of the options, by default the first.
func (v *variables) choice(name string, options ...string) string {
	value := cmp.Or(strings.ToLower(v.text(name)), options[0])
	if !slices.Contains(options, value) {
		v.fail(name, "one of "+strings.Join(options, ", "), v.text(name))
	}
	return value
}

func (v *variables) flag(name string) bool {
	switch strings.ToLower(v.text(name)) {
	case "true", "1", "yes", "on":
		return true
	case "", "false", "0", "no", "off":
	default:
		v.fail(name, "true or false", v.text(name))
	}
	return false
}

func (v *variables) integer(name string, fallback, minimum, maximum int64) int64 {
	text := v.text(name)
	if text == "" {
		return fallback
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil || number < minimum || number > maximum {
		v.fail(name, fmt.Sprintf("a whole number from %d to %d", minimum, maximum), text)
	}
	return number
}

func (v *variables) seconds(name string, fallback, minimum, maximum time.Duration) time.Duration {
	text := v.text(name)
	if text == "" {
		return fallback
	}
	amount, err := strconv.ParseFloat(text, 64)
	duration, ok := durationOf(amount, time.Second)
	if err != nil || !ok || duration < minimum || duration > maximum {
		v.fail(name, fmt.Sprintf("a number of seconds from %g to %d", minimum.Seconds(), maximum/time.Second), text)
	}
	return duration
}

func (v *variables) list(name string) []string {
	var items []string
	for item := range strings.SplitSeq(v.text(name), ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Limits bound what clients may ask of a replica. The body's size is Settings.MaxBodyBytes.
type Limits struct {
	// BufferedBodyBytes limits the total size of the large request bodies that are in
	// memory at once.
	BufferedBodyBytes int64
	JSONValues        int
	QueuedRuns        int
	OpenStreams       int
	// HistoryBytes limits the states of one page of a history together. It is 0 for no limit.
	HistoryBytes int64
	// RatePerMinute is 0 if callers may send as fast as they like.
	RatePerMinute int
	RateBurst     int
	ClientTimeout time.Duration
}

func (v *variables) limits(maxBodyBytes int64) Limits {
	count := func(name string, fallback, minimum int) int {
		return int(v.integer(name, int64(fallback), int64(minimum), math.MaxInt32))
	}
	limits := Limits{
		// The minimum is one body's limit, or a body of an allowed size could never be accepted.
		BufferedBodyBytes: v.integer("CAIRN_MAX_BUFFERED_BODY_BYTES", max(512*megabyte, maxBodyBytes), maxBodyBytes, math.MaxInt64),
		JSONValues:        count("CAIRN_MAX_JSON_VALUES", 2_000_000, 1),
		QueuedRuns:        count("CAIRN_MAX_QUEUED_RUNS", 100_000, 1),
		OpenStreams:       count("CAIRN_MAX_OPEN_STREAMS", 10_000, 1),
		HistoryBytes:      v.integer("LANGGRAPH_THREAD_HISTORY_MAX_STATE_BYTES", 0, 0, math.MaxInt64),
		RatePerMinute:     count("CAIRN_RATE_LIMIT_PER_MINUTE", 0, 0),
		ClientTimeout:     v.seconds("CAIRN_CLIENT_TIMEOUT_SECONDS", 30*time.Second, time.Millisecond, 24*time.Hour),
	}
	limits.RateBurst = count("CAIRN_RATE_LIMIT_BURST", limits.RatePerMinute, 1)
	if limits.RatePerMinute == 0 && limits.RateBurst > 0 {
		v.fail("CAIRN_RATE_LIMIT_BURST", "unset without CAIRN_RATE_LIMIT_PER_MINUTE", v.text("CAIRN_RATE_LIMIT_BURST"))
	}
	return limits
}

// Integrity says what Cairn does automatically about damaged threads and failed runs.
type Integrity struct {
	RestoreOnDamage, RestoreOnFailure bool
	// ScrubInterval is 0 if there is no scrub.
	ScrubInterval time.Duration
}

func (v *variables) integrity() Integrity {
	integrity := Integrity{ScrubInterval: v.seconds("CAIRN_SCRUB_INTERVAL_SECONDS", 0, 0, math.MaxInt64)}
	for _, occasion := range v.list("CAIRN_AUTO_RESTORE") {
		switch strings.ToLower(occasion) {
		case "damage":
			integrity.RestoreOnDamage = true
		case "failure":
			integrity.RestoreOnFailure = true
		default:
			v.fail("CAIRN_AUTO_RESTORE", "damage, failure, or both with a comma between", occasion)
		}
	}
	return integrity
}
