package tracing

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	sharedPrefix = "OTEL_EXPORTER_OTLP_"
	forTraces    = "OTEL_EXPORTER_OTLP_TRACES_"
)

// exporterVariables reads OpenTelemetry's exporter settings. A variable for traces overrides the
// one for all signals.
type exporterVariables func(name string) string

func (getenv exporterVariables) name(setting string) string {
	if strings.TrimSpace(getenv(forTraces+setting)) != "" {
		return forTraces + setting
	}
	return sharedPrefix + setting
}

func (getenv exporterVariables) get(setting string) string {
	return strings.TrimSpace(getenv(getenv.name(setting)))
}

// bad returns the error for an invalid setting. It does not quote the value, which may hold a key.
func (getenv exporterVariables) bad(setting, want string) error {
	return fmt.Errorf("%s: must be %s; or set CAIRN_OTEL_DISABLED=true to leave the OTEL_ variables to the graphs", getenv.name(setting), want)
}

// collectorOf returns nil if traces are not to be sent.
func collectorOf(getenv exporterVariables) (*collector, error) {
	exporters := strings.Split(strings.ReplaceAll(cmp.Or(getenv("OTEL_TRACES_EXPORTER"), "otlp"), " ", ""), ",")
	if getenv.get("ENDPOINT") == "" || strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true") || !slices.Contains(exporters, "otlp") {
		return nil, nil
	}
	protocol, compression := cmp.Or(getenv.get("PROTOCOL"), "http/protobuf"), cmp.Or(getenv.get("COMPRESSION"), "none")
	c := &collector{grpc: protocol == "grpc", json: protocol == "http/json", gzip: compression == "gzip"}
	if !c.grpc && !c.json && protocol != "http/protobuf" {
		return nil, getenv.bad("PROTOCOL", "http/protobuf, http/json or grpc")
	}
	if !c.gzip && compression != "none" {
		return nil, getenv.bad("COMPRESSION", "gzip or none")
	}
	if err := errors.Join(c.readEndpoint(getenv), c.readHeaders(getenv), c.readClient(getenv)); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *collector) readEndpoint(getenv exporterVariables) error {
	text := getenv.get("ENDPOINT")
	if c.grpc && !strings.Contains(text, "://") {
		scheme := "https://"
		if strings.EqualFold(getenv.get("INSECURE"), "true") {
			scheme = "http://"
		}
		text = scheme + text
	}
	endpoint, err := url.Parse(text)
	switch {
	case err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https":
		return getenv.bad("ENDPOINT", "a URL such as http://collector:4318")
	case c.grpc:
		endpoint.Path = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
	case getenv.name("ENDPOINT") == sharedPrefix+"ENDPOINT":
		endpoint = endpoint.JoinPath("v1/traces")
	}
	c.url = endpoint.String()
	return nil
}

var headerPair = regexp.MustCompile(`^\s*([\w.-]+)\s*=(.*)$`)

func (c *collector) readHeaders(getenv exporterVariables) error {
	c.header = http.Header{}
	for _, pair := range strings.FieldsFunc(getenv.get("HEADERS"), func(r rune) bool { return r == ',' }) {
		parts := headerPair.FindStringSubmatch(pair)
		if parts == nil {
			return getenv.bad("HEADERS", "pairs such as name=value, separated by commas")
		}
		value, err := url.PathUnescape(strings.TrimSpace(parts[2]))
		if err != nil {
			return getenv.bad("HEADERS", "percent-encoded, with %25 for a percent sign")
		}
		c.header.Add(parts[1], value)
	}
	contentType, encodingHeader := "application/x-protobuf", "Content-Encoding"
	if c.json {
		contentType = "application/json"
	}
	if c.grpc {
		contentType, encodingHeader = "application/grpc", "Grpc-Encoding"
		c.header.Set("Te", "trailers")
	}
	c.header.Set("Content-Type", contentType)
	if c.gzip {
		c.header.Set(encodingHeader, "gzip")
	}
	return nil
}

func (c *collector) readClient(getenv exporterVariables) error {
	timeout, err := strconv.ParseUint(cmp.Or(getenv.get("TIMEOUT"), "10000"), 10, 31)
	if err != nil {
		return getenv.bad("TIMEOUT", "a whole number of milliseconds")
	}
	secure := &tls.Config{}
	if file := getenv.get("CERTIFICATE"); file != "" {
		secure.RootCAs = x509.NewCertPool()
		if pem, err := os.ReadFile(file); err != nil || !secure.RootCAs.AppendCertsFromPEM(pem) {
			return getenv.bad("CERTIFICATE", "the path of a readable PEM file of certificates")
		}
	}
	if certificate, key := getenv.get("CLIENT_CERTIFICATE"), getenv.get("CLIENT_KEY"); certificate+key != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return fmt.Errorf("%s and %s: %w", getenv.name("CLIENT_CERTIFICATE"), getenv.name("CLIENT_KEY"), err)
		}
		secure.Certificates = []tls.Certificate{pair}
	}
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!c.grpc)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(c.grpc)
	c.client = &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, Protocols: protocols},
		Timeout:   time.Duration(timeout) * time.Millisecond,
		// Do not follow redirects, which would pass on headers that hold keys.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return nil
}
