package events

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// passedOver are the options that the client's own parser reads, and then those of redis-py and go-redis that tune
// what this client has no use for: it shares a few connections, decodes no text, and leaves retries to the hub.
var passedOver = strings.Fields(`
	db addr dial_timeout write_timeout skip_verify protocol client_cache max_retries client_name master_set
	max_connections timeout pool_size pool_timeout min_idle_conns max_idle_conns max_active_conns
	decode_responses encoding encoding_errors lib_name lib_version
	retry_on_timeout retry_on_error socket_keepalive socket_read_size`)

// parseRedisURI reads a URI with the options of valkey-go or of redis-py. Its errors never show a password.
func parseRedisURI(uri string) (valkey.ClientOption, error) {
	options, err := valkey.ParseURL(uri)
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		err = errors.New("it is not a URI such as redis://host:6379; percent-encode any special character in the password")
	}
	if err != nil {
		return options, err
	}
	parsed, _ := url.Parse(uri)
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return options, errors.New("its options must have the form name=value&name=value, percent-encoded")
	}
	if on, _ := strconv.ParseBool(query.Get("ssl")); on && options.TLSConfig == nil {
		options.TLSConfig = &tls.Config{ServerName: parsed.Hostname()}
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if query.Get(name) == "" || slices.Contains(passedOver, name) {
			continue
		}
		if err := applyRedisOption(&options, name, query); err != nil {
			return options, fmt.Errorf("%s: %w", name, err)
		}
	}
	return options, nil
}

var errUnknownOption = errors.New("not supported by Cairn; remove it to connect without it")

func applyRedisOption(options *valkey.ClientOption, name string, query url.Values) (err error) {
	switch value := query.Get(name); {
	case name == "username":
		options.Username = value
	case name == "password":
		options.Password = value
	case name == "socket_connect_timeout":
		options.Dialer.Timeout, err = parseSeconds(value)
	case name == "socket_timeout":
		options.ConnWriteTimeout, err = parseSeconds(value)
	case name == "health_check_interval":
		options.Dialer.KeepAlive, err = parseSeconds(value) // The client also pings at this interval.
	case name == "ssl":
		if on, err := strconv.ParseBool(value); err != nil || on != (options.TLSConfig != nil) {
			return errors.New("must be true, or false with redis://")
		}
	case !strings.HasPrefix(name, "ssl_"):
		return errUnknownOption
	case options.TLSConfig == nil:
		return errors.New("needs a URI that begins with rediss://")
	default:
		return applyTLSOption(options.TLSConfig, name, query)
	}
	return err
}

func parseSeconds(text string) (time.Duration, error) {
	duration, err := time.ParseDuration(text + "s")
	if err != nil || duration < 0 {
		return 0, errors.New("must be a number of seconds")
	}
	return duration, nil
}

func applyTLSOption(config *tls.Config, name string, query url.Values) error {
	switch value := query.Get(name); name {
	case "ssl_cert_reqs":
		switch strings.TrimPrefix(strings.ToLower(value), "cert_") {
		case "none":
			config.InsecureSkipVerify = true
		case "optional", "required": // To a client they mean the same.
		default:
			return errors.New("must be none, optional or required")
		}
	case "ssl_check_hostname":
		check, err := strconv.ParseBool(value)
		if err != nil {
			return errors.New("must be true or false")
		}
		if !check && !config.InsecureSkipVerify {
			config.InsecureSkipVerify = true
			config.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state, config.RootCAs) }
		}
	case "ssl_ca_data":
		return trust(config, []byte(value))
	case "ssl_ca_certs":
		return trustFiles(config, value)
	case "ssl_ca_path":
		// OpenSSL looks in this folder only for files that are named by a certificate's hash.
		files, _ := filepath.Glob(filepath.Join(value, "????????.[0-9]"))
		if files == nil {
			return errors.New("the folder has no certificates that `openssl rehash` has named")
		}
		return trustFiles(config, files...)
	case "ssl_certfile":
		keyFile := query.Get("ssl_keyfile")
		if keyFile == "" {
			keyFile = value
		}
		pair, err := tls.LoadX509KeyPair(value, keyFile)
		config.Certificates = []tls.Certificate{pair}
		return err
	case "ssl_keyfile":
		if query.Get("ssl_certfile") == "" {
			return errors.New("needs ssl_certfile")
		}
	case "ssl_min_version":
		// Python numbers the versions as the protocol does.
		version, err := strconv.ParseUint(value, 10, 16)
		if err != nil || version < tls.VersionTLS12 || version > tls.VersionTLS13 {
			return errors.New("must be 771 for TLS 1.2, or 772 for TLS 1.3")
		}
		config.MinVersion = uint16(version)
	default:
		return errUnknownOption
	}
	return nil
}

func trustFiles(config *tls.Config, files ...string) error {
	for _, file := range files {
		pem, err := os.ReadFile(file)
		if err == nil {
			err = trust(config, pem)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// trust adds authorities to those of the system, as redis-py does.
func trust(config *tls.Config, pem []byte) (err error) {
	if config.RootCAs == nil {
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			return err
		}
	}
	if !config.RootCAs.AppendCertsFromPEM(pem) {
		return errors.New("must give certificates in PEM")
	}
	return nil
}

// verifyChain checks a server's certificate, except for its name.
func verifyChain(state tls.ConnectionState, roots *x509.CertPool) error {
	intermediates := x509.NewCertPool()
	for _, certificate := range state.PeerCertificates[1:] {
		intermediates.AddCert(certificate)
	}
	_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
	return err
}
