package webhooks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/cairn-server/cairn/internal/fault"
)

const (
	dialTimeout = 5 * time.Second
	// drainBytes of a reply are read, so that its connection can be used again.
	drainBytes   = 64 << 10
	secretPrefix = "whsec_"
)

// sender makes the requests.
type sender struct {
	config    Config
	signer    *standardwebhooks.Webhook // nil without a secret
	resolve   resolver
	transport *http.Transport
}

type outcome struct {
	err        error
	retry      bool
	retryAfter time.Duration
}

func newSender(config Config, secret string) *sender {
	s := &sender{config: config, resolve: func(ctx context.Context, host string) ([]netip.Addr, error) {
		return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	}}
	var err error
	if s.signer, err = newSigner(secret); err != nil {
		s.signer, _ = standardwebhooks.NewWebhookRaw([]byte(secret)) // never fall back to sending unsigned
	}
	// A bare transport follows no redirect and uses no proxy. Either would get around the policy.
	s.transport = &http.Transport{
		DialContext:            s.dial,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		TLSHandshakeTimeout:    2 * dialTimeout,
		MaxIdleConns:           maxPerHost,
		MaxIdleConnsPerHost:    maxPerEndpoint,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: drainBytes,
	}
	return s
}

// CheckSecret refuses a secret that begins with whsec_ and does not go on in base64.
// The bytes of a secret without that prefix are the key as they are.
func CheckSecret(secret string) error {
	if _, err := newSigner(secret); err != nil {
		return errors.New("a secret that begins with " + secretPrefix + " must go on in base64")
	}
	return nil
}

func newSigner(secret string) (signer *standardwebhooks.Webhook, err error) {
	if strings.HasPrefix(secret, secretPrefix) {
		signer, err = standardwebhooks.NewWebhook(secret)
	} else if secret != "" {
		signer, err = standardwebhooks.NewWebhookRaw([]byte(secret))
	}
	return signer, err
}

// dial connects to exactly the addresses that it checked, so that DNS cannot give
// another answer in between.
func (s *sender) dial(ctx context.Context, network, hostPort string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	addresses, err := s.config.policy.addresses(ctx, s.resolve, host)
	if err != nil {
		return nil, err
	}
	err = fmt.Errorf("%s has no address", host)
	dialer := net.Dialer{Timeout: dialTimeout}
	for _, address := range addresses {
		var conn net.Conn
		if conn, err = dialer.DialContext(ctx, network, net.JoinHostPort(address.Unmap().String(), port)); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// send makes one request. It applies the policy anew, which may have changed since the run was created.
func (s *sender) send(ctx context.Context, d delivery, local http.Handler) outcome {
	if d.Unreadable != nil {
		return outcome{err: d.Unreadable, retry: true} // another replica may have its key
	}
	target, err := s.config.policy.checkURL(d.URL)
	if err != nil {
		return outcome{err: err}
	}
	request, err := s.request(ctx, d, target)
	if err != nil {
		return outcome{err: err}
	}
	var status int
	var header http.Header
	if target.Host == "" {
		status, header, err = serveLocally(local, request)
	} else {
		status, header, err = s.post(request)
	}
	switch {
	case err != nil:
		return outcome{err: err, retry: !fault.Is(err, fault.Invalid)}
	case status/100 == 2:
		return outcome{}
	}
	seconds, _ := strconv.ParseInt(header.Get("Retry-After"), 10, 32)
	return outcome{
		err:        fmt.Errorf("the receiver answered %d", status),
		retry:      status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500,
		retryAfter: time.Duration(seconds) * time.Second,
	}
}

func (s *sender) request(ctx context.Context, d delivery, target *url.URL) (*http.Request, error) {
	now, body := time.Now(), d.Payload
	if s.config.allows(sentAtField) {
		body = withSentAt(body, now)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, invalidURL("not a valid URL")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "cairn")
	if password, _ := target.User.Password(); target.User != nil {
		request.SetBasicAuth(target.User.Username(), password)
	}
	maps.Copy(request.Header, s.config.headers.Clone())
	request.Header.Set(standardwebhooks.HeaderWebhookID, d.ID.String())
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if s.signer != nil {
		signature, err := s.signer.Sign(d.ID.String(), now, body)
		if err != nil {
			return nil, fmt.Errorf("sign: %w", err)
		}
		request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	}
	return request, nil
}

// withSentAt adds the member to an encoded object without decoding it.
func withSentAt(object []byte, now time.Time) []byte {
	member := `"` + sentAtField + `":"` + now.UTC().Format("2006-01-02T15:04:05.000000-07:00") + `"}`
	if len(object) > len("{}") {
		member = "," + member
	}
	return slices.Concat(bytes.TrimSuffix(object, []byte("}")), []byte(member))
}

func (s *sender) post(request *http.Request) (status int, header http.Header, err error) {
	reply, err := s.transport.RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = reply.Body.Close() }()
	// The body of a 101 is the connection itself, which no timeout covers.
	if reply.StatusCode != http.StatusSwitchingProtocols {
		_, _ = io.CopyN(io.Discard, reply.Body, drainBytes)
	}
	return reply.StatusCode, reply.Header, nil
}

func serveLocally(handler http.Handler, request *http.Request) (status int, header http.Header, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the handler panicked: %v", cause)
		}
	}()
	request.Host, request.RequestURI = "localhost", request.URL.RequestURI()
	reply := &statusRecorder{header: http.Header{}}
	handler.ServeHTTP(reply, request)
	if reply.status == 0 {
		return http.StatusOK, reply.header, request.Context().Err()
	}
	return reply.status, reply.header, nil
}

// statusRecorder is an http.ResponseWriter that discards the body.
type statusRecorder struct {
	header http.Header
	status int
}

func (r *statusRecorder) Header() http.Header { return r.header }

func (r *statusRecorder) WriteHeader(status int) {
	if r.status == 0 && status >= http.StatusOK {
		r.status = status
	}
}

func (r *statusRecorder) Write(body []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	return len(body), nil
}

func (r *statusRecorder) Flush() {}

// origin is the part of a URL that is fit for logs: user, path and query often hold tokens.
func origin(raw string) string {
	if target, err := url.Parse(raw); err == nil && target.Host != "" {
		return target.Scheme + "://" + target.Host
	}
	return "this server"
}
