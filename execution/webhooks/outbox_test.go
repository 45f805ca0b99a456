package webhooks

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"go.uber.org/goleak"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const onLoopback = `{"url": {"disable_loopback": false}}`

func newOutbox(t *testing.T, database *db.DB, config, secret string) *Outbox {
	o := New(database, db.NewNotices(database), parse(t, config), secret)
	o.timing.poll, o.timing.firstBackoff = 10*time.Millisecond, time.Millisecond
	o.sender.resolve = resolverOf(map[string]string{"receiver.test": "127.0.0.1"})
	return o
}

func run(t *testing.T, o *Outbox, local http.Handler) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { o.Run(ctx, local) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func add(t *testing.T, o *Outbox, url string, payload jsonx.Object) {
	t.Helper()
	if err := o.Add(t.Context(), o.db, uuid.New(), uuid.New(), url, payload); err != nil {
		t.Fatal(err)
	}
	o.Wake()
}

func count(t *testing.T, o *Outbox, where string) int {
	t.Helper()
	n, err := db.One(t.Context(), o.db, pgx.RowTo[int], `SELECT count(*) FROM cairn.webhook_deliveries WHERE `+where)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func awaitCount(t *testing.T, o *Outbox, where string, want int) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); count(t, o, where) != want; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %d rows where %s", want, where)
		}
	}
}

func awaitEmpty(t *testing.T, o *Outbox) {
	t.Helper()
	awaitCount(t, o, "true", 0)
}

type received struct {
	*http.Request
	body []byte
}

// receiver records requests, and answers the nth as told.
type receiver struct {
	url      string
	requests chan received
	handler  http.HandlerFunc
}

func newReceiver(t *testing.T, answer func(n int, w http.ResponseWriter, r *http.Request)) *receiver {
	rec := &receiver{requests: make(chan received, 1000)}
	var n atomic.Int64
	rec.handler = func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		rec.requests <- received{r, body}
		if answer != nil {
			answer(int(n.Add(1)), w, r)
		}
	}
	server := httptest.NewServer(rec.handler)
	t.Cleanup(server.Close)
	rec.url = server.URL
	return rec
}

func (r *receiver) next(t *testing.T) received {
	t.Helper()
	select {
	case request := <-r.requests:
		return request
	case <-time.After(30 * time.Second):
		t.Fatal("no request arrived")
		return received{}
	}
}

func TestDeliveryIsSignedAndKeepsThePayload(t *testing.T) {
	t.Parallel()
	for _, secret := range []string{"whsec_cGxhaW4gdGV4dA==", "plain text"} {
		rec := newReceiver(t, nil)
		o := newOutbox(t, testdb.New(t), `{"headers": {"X-Token": "${{ env.LG_WEBHOOK_TOKEN }}"}, "url": {"allowed_domains": ["receiver.test"]}}`, secret)
		o.timing.poll = time.Hour
		run(t, o, nil)
		values := json.RawMessage(`["\u0000\ud800<", 123456789012345678901234567890, "` + strings.Repeat("x", 3<<20) + `"]`)
		add(t, o, strings.Replace(rec.url, "127.0.0.1", "ada:pw@receiver.test", 1)+"/hook?a=b", jsonx.Object{"values": values, sentAtField: nil})

		got := rec.next(t)
		verifier, _ := standardwebhooks.NewWebhookRaw([]byte("plain text"))
		if err := errors.Join(CheckSecret(secret), verifier.Verify(got.body, got.Header)); err != nil {
			t.Error(err)
		}
		payload := jsonx.AsObject(got.body)
		if _, err := time.Parse(time.RFC3339, payload.Text(sentAtField)); err != nil || !bytes.Equal(payload["values"], values) {
			t.Errorf("body = %.100s, %v", got.body, err)
		}
		user, password, _ := got.BasicAuth()
		seen := strings.Join([]string{got.Method, got.RequestURI, got.Header.Get("Content-Type"), got.Header.Get("X-Token"), user, password}, " ")
		if want := "POST /hook?a=b application/json s3cret ada pw"; seen != want {
			t.Errorf("request = %q, want %q", seen, want)
		}
		awaitEmpty(t, o)
	}
	if CheckSecret("whsec_not base64") == nil {
		t.Error("a malformed secret was accepted")
	}
}

func TestAllowedFields(t *testing.T) {
	t.Parallel()
	database := testdb.New(t)
	for fields, want := range map[string]string{`["status"]`: `{"status":"success"}`, `[]`: `{}`, `["webhook_sent_at"]`: `{"webhook_sent_at":"2`} {
		rec := newReceiver(t, nil)
		o := newOutbox(t, database, `{"allowed_fields": `+fields+`, "url": {"disable_loopback": false}}`, "")
		payload := jsonx.Object{"status": jsonx.Encode("success"), "kwargs": jsonx.Encode("private")}
		add(t, o, rec.url, payload)
		if count(t, o, `position('private' IN payload) > 0`) != 0 || len(payload) != 2 {
			t.Error("a field that is not allowed was stored, or the caller's payload was changed")
		}
		stop := run(t, o, nil)
		if got := rec.next(t); !json.Valid(got.body) || !bytes.HasPrefix(got.body, []byte(want)) || got.Header.Get("Webhook-Signature") != "" {
			t.Errorf("%s: body = %s, header = %v", fields, got.body, got.Header)
		}
		stop()
	}
}

func TestRolledBackWebhookIsNotStored(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, testdb.New(t), onLoopback, "")
	undo := errors.New("undo")
	err := o.db.Tx(t.Context(), func(tx db.Querier) error {
		if err := o.Add(t.Context(), tx, uuid.New(), uuid.New(), "/hook", nil); err != nil {
			return err
		}
		return undo
	})
	if rows := count(t, o, "true"); !errors.Is(err, undo) || rows != 0 {
		t.Errorf("error = %v, rows = %d", err, rows)
	}
}

func TestWhichAnswersAreRetried(t *testing.T) {
	t.Parallel()
	const hangUp = 0
	o := newOutbox(t, testdb.New(t), onLoopback, "")
	run(t, o, nil)
	for status, want := range map[int]int{204: 1, 307: 1, 400: 1, 404: 1, 408: 3, 429: 3, 500: 3, 503: 3, hangUp: 3} {
		rec := newReceiver(t, func(n int, w http.ResponseWriter, _ *http.Request) {
			if n < 3 && status == hangUp {
				panic(http.ErrAbortHandler)
			} else if n < 3 {
				w.Header().Set("Location", "/elsewhere")
				w.WriteHeader(status)
			}
		})
		add(t, o, rec.url, nil)
		awaitEmpty(t, o)
		if got := len(rec.requests); got != want {
			t.Errorf("status %d: %d requests, want %d", status, got, want)
		}
		for id := rec.next(t).Header.Get("Webhook-Id"); len(rec.requests) > 0; {
			if again := rec.next(t).Header.Get("Webhook-Id"); again != id || id == "" {
				t.Errorf("status %d: the ID changed from %q to %q", status, id, again)
			}
		}
	}
}

func TestPausesDoubleUpToAnHour(t *testing.T) {
	t.Parallel()
	for attempt, most := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 5: 16 * time.Second, 13: time.Hour, 500: time.Hour} {
		if got := defaultTiming.backoff(attempt); got > most || got < most*4/5 {
			t.Errorf("pause after attempt %d = %v, want about %v", attempt, got, most)
		}
	}
}

// Not parallel, because it replaces the default logger.
func TestGivingUpAfterADayLogsNoSecret(t *testing.T) {
	var logged bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	rec := newReceiver(t, func(_ int, w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "600")
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	o := newOutbox(t, testdb.New(t), onLoopback, "")
	stop := run(t, o, nil)
	add(t, o, strings.Replace(rec.url, "://", "://s3cret:s3cret@", 1)+"/s3cret?s3cret", nil)
	awaitCount(t, o, `due_at > now() + '9 minutes'`, 1)
	if _, err := o.db.Exec(t.Context(), `UPDATE cairn.webhook_deliveries SET due_at = now(), created_at = now() - interval '25 hours'`); err != nil {
		t.Fatal(err)
	}
	awaitEmpty(t, o)
	stop()
	if text := logged.String(); len(rec.requests) != 2 || !strings.Contains(text, "given up") || strings.Contains(text, "s3cret") {
		t.Errorf("%d requests, and the log:\n%s", len(rec.requests), text)
	}
}

func TestUnfinishedDeliveryIsTakenOver(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*testing.T, *Outbox, *receiver){
		"crash": func(t *testing.T, o *Outbox, rec *receiver) {
			o.timing.lease = 50 * time.Millisecond
			if claimed, err := o.claim(t.Context(), false); err != nil || len(claimed) != 1 {
				t.Fatalf("claim = %v, %v", claimed, err)
			}
		},
		"shutdown": func(t *testing.T, o *Outbox, rec *receiver) {
			o.timing.lease, o.timing.timeout = time.Hour, time.Hour
			stop := run(t, o, nil)
			rec.next(t)
			stop()
		},
		"timeout": func(t *testing.T, o *Outbox, _ *receiver) {
			o.timing.lease, o.timing.timeout, o.timing.firstBackoff = time.Hour, 50*time.Millisecond, time.Hour
			stop := run(t, o, nil)
			awaitCount(t, o, `attempt = 1`, 1)
			stop()
			if _, err := o.db.Exec(t.Context(), `UPDATE cairn.webhook_deliveries SET due_at = now()`); err != nil {
				t.Fatal(err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var answered atomic.Int64
			rec := newReceiver(t, func(_ int, _ http.ResponseWriter, r *http.Request) {
				if r.Header.Get("X-Replica") == "" {
					<-r.Context().Done()
				} else {
					answered.Add(1)
				}
			})
			first := newOutbox(t, testdb.New(t), onLoopback, "")
			add(t, first, rec.url, nil)
			begin(t, first, rec)
			second := newOutbox(t, first.db, `{"headers": {"X-Replica": "2"}, "url": {"disable_loopback": false}}`, "")
			run(t, second, nil)
			awaitEmpty(t, second)
			if got := answered.Load(); got != 1 {
				t.Errorf("the second replica sent it %d times, want once", got)
			}
		})
	}
}

func TestReplicasShareTheWorkWithinTheirLimit(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	rec := newReceiver(t, func(_ int, _ http.ResponseWriter, r *http.Request) {
		select {
		case <-release:
		case <-r.Context().Done():
		}
	})
	o := newOutbox(t, testdb.New(t), onLoopback, "")
	for range 50 {
		add(t, o, rec.url, nil)
	}
	run(t, o, nil)
	run(t, newOutbox(t, o.db, onLoopback, ""), nil)
	ids := map[string]bool{}
	for i := range 50 {
		if i == 2*maxPerEndpoint {
			if claimed := count(t, o, "attempt > 0"); claimed != i {
				t.Errorf("%d are under way, want %d", claimed, i)
			}
			close(release)
		}
		ids[rec.next(t).Header.Get("Webhook-Id")] = true
	}
	awaitEmpty(t, o)
	if len(ids) != 50 || len(rec.requests) != 0 {
		t.Errorf("%d distinct deliveries and %d more, want 50 and 0", len(ids), len(rec.requests))
	}
}

func TestPolicyIsAppliedAgainAtDelivery(t *testing.T) {
	t.Parallel()
	rec := newReceiver(t, nil)
	o := newOutbox(t, testdb.New(t), "", "")
	byName, atDelivery := strings.Replace(rec.url, "127.0.0.1", "receiver.test", 1), o.sender.resolve
	o.sender.resolve = resolverOf(nil)
	if err := o.Check(t.Context(), byName); err != nil {
		t.Fatal(err)
	}
	o.sender.resolve = atDelivery
	for _, url := range []string{byName, rec.url, "/hook"} {
		add(t, o, url, nil)
	}
	run(t, o, rec.handler)
	awaitEmpty(t, o)
	if got := len(rec.requests); got != 0 {
		t.Errorf("%d requests reached a loopback receiver", got)
	}
}

func TestRelativeURLGoesToAReplicaThatServes(t *testing.T) {
	t.Parallel()
	rec := newReceiver(t, func(n int, _ http.ResponseWriter, r *http.Request) {
		if n == 2 {
			panic("the handler's first try")
		}
	})
	o := newOutbox(t, testdb.New(t), onLoopback, "")
	add(t, o, "/hook?a=b", nil)
	add(t, o, rec.url, nil)
	run(t, o, nil)
	rec.next(t)
	awaitCount(t, o, "true", 1)
	if count(t, o, "attempt = 0") != 1 {
		t.Fatal("a replica without a handler claimed a relative URL")
	}
	run(t, newOutbox(t, o.db, onLoopback, ""), rec.handler)
	for range 2 {
		if got := rec.next(t); got.RequestURI != "/hook?a=b" || !json.Valid(got.body) {
			t.Errorf("request = %s %s", got.RequestURI, got.body)
		}
	}
	awaitEmpty(t, o)
}
