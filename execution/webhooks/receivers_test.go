package webhooks

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/testdb"
)

func hangUnlessHealthy(_ int, _ http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/healthy" {
		<-r.Context().Done()
	}
}

func TestReceiversThatHangDoNotDelayAHealthyOne(t *testing.T) {
	t.Parallel()
	large := jsonx.Object{"values": jsonx.Encode(strings.Repeat("x", 5<<20))}
	for _, tc := range []struct {
		name        string
		hosts, each int
		path        func(i int) string
		payload     jsonx.Object
		// sameHost puts the healthy receiver on the first host that hangs.
		sameHost bool
		// maxSent bounds the requests that hang at once.
		maxSent int
	}{
		{name: "one URL", hosts: 1, each: 100, maxSent: 16},
		{name: "a query for each run", hosts: 1, each: 100, path: func(i int) string { return fmt.Sprint("/?run=", i) }, maxSent: 16},
		{name: "a path for each run", hosts: 1, each: 100, path: func(i int) string { return fmt.Sprint("/", i) }, maxSent: 64},
		{name: "another path of its host", hosts: 1, each: 100, sameHost: true, maxSent: 16},
		{name: "many hosts", hosts: 20, each: 20, maxSent: 128 + 20},
		{name: "large payloads", hosts: 1, each: 16, payload: large, sameHost: true, maxSent: 13},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			o := newOutbox(t, testdb.New(t), onLoopback, "")
			// Nothing but a wake-up sends a webhook, and no request that hangs ever ends.
			o.timing.poll, o.timing.timeout, o.timing.lease, o.timing.grace = time.Hour, time.Hour, time.Hour, 200*time.Millisecond
			healthy := newReceiver(t, hangUnlessHealthy)
			for host := range tc.hosts {
				hanging := healthy
				if host > 0 || !tc.sameHost {
					hanging = newReceiver(t, hangUnlessHealthy)
				}
				for i := range tc.each {
					to := hanging.url
					if tc.path != nil {
						to += tc.path(i)
					}
					add(t, o, to, tc.payload)
				}
			}
			for range 20 {
				add(t, o, healthy.url+"/healthy", nil)
			}
			run(t, o, nil)
			awaitCount(t, o, `url LIKE '%/healthy'`, 0)
			if sent := count(t, o, "attempt > 0"); sent > tc.maxSent {
				t.Errorf("%d requests hang, want at most %d", sent, tc.maxSent)
			}
		})
	}
}

func TestAPanicCountsAsAFailedTry(t *testing.T) {
	t.Parallel()
	rec := newReceiver(t, nil)
	o := newOutbox(t, testdb.New(t), onLoopback, "")
	o.sender.transport.Proxy = func(*http.Request) (*url.URL, error) { panic("a bug") }
	add(t, o, rec.url, nil)
	run(t, o, nil)
	awaitCount(t, o, "attempt > 2", 1)
}
