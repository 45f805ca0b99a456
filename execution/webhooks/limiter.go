package webhooks

import "sync"

// A receiver that hangs holds each request until it times out. These limits keep it from using up
// the capacity that other receivers need. An endpoint is a URL without its query.
const (
	maxPerEndpoint = 16
	maxPerHost     = 64
	maxRequests    = 1024

	// With this much in flight the replica is busy, and keeps its remaining capacity for endpoints
	// that have no request.
	busyRequests = 128
	busyBytes    = 64 << 20
	// busyPerHost is above maxPerEndpoint, so that one endpoint cannot block the
	// others of its host.
	busyPerHost = maxPerEndpoint + 4
)

// destination says where a webhook goes, and how many bytes it has.
type destination struct {
	Host, Endpoint string
	Size           int
}

// limiter counts and limits the requests that this replica has in flight.
type limiter struct {
	mu               sync.Mutex
	requests, bytes  int
	hosts, endpoints map[string]int
}

func newLimiter() *limiter { return &limiter{hosts: map[string]int{}, endpoints: map[string]int{}} }

// limits returns the limits that apply now. The caller holds the lock.
func (l *limiter) limits() (perHost, perEndpoint int) {
	if l.requests >= busyRequests || l.bytes >= busyBytes {
		return busyPerHost, 1
	}
	return maxPerHost, maxPerEndpoint
}

// full lists the hosts and endpoints that can take no further request, and says whether any other can.
func (l *limiter) full() (hosts, endpoints []string, room bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	perHost, perEndpoint := l.limits()
	return atLimit(l.hosts, perHost), atLimit(l.endpoints, perEndpoint), l.requests < maxRequests
}

func atLimit(counts map[string]int, limit int) []string {
	names := []string{} // nil would be NULL in SQL
	for name, count := range counts {
		if count >= limit {
			names = append(names, name)
		}
	}
	return names
}

// admit counts a request if the limits allow it.
func (l *limiter) admit(to destination) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	perHost, perEndpoint := l.limits()
	if l.requests >= maxRequests || l.hosts[to.Host] >= perHost || l.endpoints[to.Endpoint] >= perEndpoint {
		return false
	}
	l.add(to, 1)
	return true
}

func (l *limiter) release(to destination) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(to, -1)
}

// add changes the counts of a destination. The caller holds the lock.
func (l *limiter) add(to destination, requests int) {
	l.requests += requests
	l.bytes += requests * to.Size
	l.hosts[to.Host] += requests
	if l.hosts[to.Host] == 0 {
		delete(l.hosts, to.Host)
	}
	l.endpoints[to.Endpoint] += requests
	if l.endpoints[to.Endpoint] == 0 {
		delete(l.endpoints, to.Endpoint)
	}
}
