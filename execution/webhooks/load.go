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
	crowdedRequests = 128
	crowdedBytes    = 64 << 20
	// busyPerHost is above maxPerEndpoint, so that one endpoint cannot block the
	// others of its host.
	crowdedPerHost = maxPerEndpoint + 4
)

// destination says where a webhook goes, and how many bytes it has.
type destination struct {
	Host, Endpoint string
	Size           int
}

// limiter counts and limits the requests that this replica has in flight.
type load struct {
	mu               sync.Mutex
	requests, bytes  int
	hosts, endpoints map[string]int
}

func newLoad() *load { return &load{hosts: map[string]int{}, endpoints: map[string]int{}} }

// limits returns the limits that apply now. The caller holds the lock.
func (l *load) limits() (perHost, perEndpoint int) {
	if l.requests >= crowdedRequests || l.bytes >= crowdedBytes {
		return crowdedPerHost, 1
	}
	return maxPerHost, maxPerEndpoint
}

// full lists the hosts and endpoints that can take no further request, and says whether any other can.
func (l *load) full() (hosts, endpoints []string, room bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	perHost, perEndpoint := l.limits()
	return reaching(l.hosts, perHost), reaching(l.endpoints, perEndpoint), l.requests < maxRequests
}

func reaching(counts map[string]int, limit int) []string {
	names := []string{} // nil would be NULL in SQL
	for name, count := range counts {
		if count >= limit {
			names = append(names, name)
		}
	}
	return names
}

// admit counts a request if the limits allow it.
func (l *load) admit(to destination) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	perHost, perEndpoint := l.limits()
	if l.requests >= maxRequests || l.hosts[to.Host] >= perHost || l.endpoints[to.Endpoint] >= perEndpoint {
		return false
	}
	l.add(to, 1)
	return true
}

func (l *load) release(to destination) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(to, -1)
}

// add changes the counts of a destination. The caller holds the lock.
func (l *load) add(to destination, requests int) {
	l.requests += requests
	l.bytes += requests * to.Size
	if l.hosts[to.Host] += requests; l.hosts[to.Host] == 0 {
		delete(l.hosts, to.Host)
	}
	if l.endpoints[to.Endpoint] += requests; l.endpoints[to.Endpoint] == 0 {
		delete(l.endpoints, to.Endpoint)
	}
}
