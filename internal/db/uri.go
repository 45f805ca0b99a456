package db

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// driverSuffix matches SQLAlchemy's spelling, as in postgresql+asyncpg://.
var driverSuffix = regexp.MustCompile(`^(postgres(?:ql)?)\+\w+://`)

// ParseURI reads a connection string as it is written for libpq, asyncpg or SQLAlchemy.
func ParseURI(uri string) (*pgxpool.Config, error) {
	uri = driverSuffix.ReplaceAllString(uri, "$1://")
	config, err := pgxpool.ParseConfig(uri)
	if err != nil {
		return nil, err
	}
	// The driver derives its TLS settings as it parses, so another spelling of sslmode needs a second pass.
	if mode := sslModeOf(config.ConnConfig.RuntimeParams); mode != "" {
		separator := " "
		if strings.HasPrefix(uri, "postgres://") || strings.HasPrefix(uri, "postgresql://") {
			separator = "&"
		}
		if strings.Contains(uri, "sslmode=") && !strings.Contains(uri, "sslmode="+mode) {
			return nil, errors.New("sslmode disagrees with ssl or requiressl; remove one of them")
		}
		if config, err = pgxpool.ParseConfig(uri + separator + "sslmode=" + mode); err != nil {
			return nil, err
		}
	}

	// After a failover, connections may stop answering without being closed. These settings detect
	// that within seconds, instead of TCP's default of a quarter of an hour.
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 3 * time.Second, Count: 3}
	c := connection{config.ConnConfig, &net.Dialer{KeepAliveConfig: keepAlive}}
	// The driver would send the keys that it does not know to the server, which refuses those that are meant for a client.
	for _, key := range slices.Sorted(maps.Keys(c.RuntimeParams)) {
		if apply, ok := clientKeys[key]; ok {
			value := c.RuntimeParams[key]
			delete(c.RuntimeParams, key)
			if err := apply(c, value); err != nil {
				return nil, fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], "cairn")
	if c.ConnectTimeout == 0 {
		c.ConnectTimeout = requestTimeout
		if hasSeveralHosts(c.ConnConfig) {
			c.ConnectTimeout = nextHostTimeout
		}
	}
	c.dialer.Timeout = c.ConnectTimeout
	c.DialFunc = c.dialer.DialContext
	return config, nil
}

// sslModeOf returns the sslmode that asyncpg's key ssl or libpq's older requiressl stands for, or "".
func sslModeOf(keys map[string]string) string {
	switch mode := strings.ToLower(cmp.Or(keys["ssl"], keys["requiressl"])); mode {
	case "true", "1":
		return "require"
	case "false", "0":
		if keys["ssl"] == "" {
			return "prefer"
		}
		return "disable"
	default:
		return strings.ReplaceAll(mode, "_", "-")
	}
}

// connection is what the keys of a URI can change.
type connection struct {
	*pgx.ConnConfig
	dialer *net.Dialer
}

type clientKey func(c connection, value string) error

// clientKeys are the keys that other clients know and the driver does not.
var clientKeys = map[string]clientKey{
	// These are libpq's.
	"keepalives": whole(func(c connection, n int) {
		if n == 0 {
			c.dialer.KeepAlive, c.dialer.KeepAliveConfig.Enable = -1, false
		}
	}),
	"keepalives_idle": whole(func(c connection, n int) {
		c.dialer.KeepAliveConfig.Idle = orSystemDefault(time.Duration(n) * time.Second)
	}),
	"keepalives_interval": whole(func(c connection, n int) {
		c.dialer.KeepAliveConfig.Interval = orSystemDefault(time.Duration(n) * time.Second)
	}),
	"keepalives_count":          whole(func(c connection, n int) { c.dialer.KeepAliveConfig.Count = orSystemDefault(n) }),
	"tcp_user_timeout":          whole(connection.setUserTimeout),
	"hostaddr":                  connection.setAddresses,
	"load_balance_hosts":        connection.balanceHosts,
	"fallback_application_name": connection.setFallbackName,
	"ssl_min_protocol_version":  tlsVersion(func(config *tls.Config, version uint16) { config.MinVersion = version }),
	"ssl_max_protocol_version":  tlsVersion(func(config *tls.Config, version uint16) { config.MaxVersion = version }),
	"client_encoding":           only("utf8", "utf-8", "unicode", "auto"),
	"gssencmode":                only("disable", "prefer"),
	"gssdelegation":             only("0"),
	"sslcompression":            only("0", "1"), // No supported server compresses.
	"replication":               only("false", "off", "no", "0"),
	"gsslib":                    only(),
	"requirepeer":               only(),
	"sslcrl":                    only(),
	"sslcrldir":                 only(),
	"sslkeylogfile":             only(),

	// These are asyncpg's, psycopg's and SQLAlchemy's, and the one that Prisma has made common.
	"timeout":                       whole(func(c connection, n int) { c.ConnectTimeout = time.Duration(n) * time.Second }),
	"statement_cache_size":          whole(connection.setStatementCache),
	"prepared_statement_cache_size": whole(connection.setStatementCache),
	"pgbouncer":                     connection.setPooled,
	"command_timeout":               only(),

	// ParseURI has read these already.
	"ssl": ignored, "requiressl": ignored,
}

func ignored(connection, string) error { return nil }

// only takes the values that ask for what the driver does anyway.
func only(accepted ...string) clientKey {
	return func(_ connection, value string) error {
		switch {
		case value == "" || slices.Contains(accepted, strings.ToLower(value)):
			return nil
		case accepted == nil:
			return errors.New("not supported by Cairn; remove it to connect without it")
		default:
			return fmt.Errorf("only %s is supported", strings.Join(accepted, " or "))
		}
	}
}

func whole(set func(connection, int)) clientKey {
	return func(c connection, value string) error {
		n, err := strconv.ParseUint(value, 10, 31)
		if err != nil {
			return errors.New("must be a whole number, 0 or more")
		}
		set(c, int(n))
		return nil
	}
}

// orSystemDefault turns libpq's way to ask for the system's default, which is 0, into Go's.
func orSystemDefault[T int | time.Duration](value T) T { return cmp.Or(value, -1) }

// setUserTimeout does nothing on a system that lacks the socket option, as in libpq.
func (c connection) setUserTimeout(milliseconds int) {
	const tcpUserTimeout = 0x12
	c.dialer.Control = func(network, _ string, conn syscall.RawConn) (refused error) {
		if runtime.GOOS != "linux" || network == "unix" {
			return nil
		}
		err := conn.Control(func(fd uintptr) {
			refused = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, tcpUserTimeout, milliseconds)
		})
		return cmp.Or(err, refused)
	}
}

// attempts lists the ways to connect, in the order in which they are tried. A host may have one with TLS and one without.
func (c connection) attempts() []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
}

// setAddresses gives each host its address. The host's name is still used to check its certificate.
func (c connection) setAddresses(value string) error {
	var hosts []string
	for _, attempt := range c.attempts() {
		hosts = append(hosts, attempt.Host)
	}
	hosts = slices.Compact(hosts)
	addresses := strings.Split(value, ",")
	if len(addresses) != len(hosts) || slices.ContainsFunc(hosts, func(host string) bool { return strings.HasPrefix(host, "/") }) {
		return errors.New("needs as many host names as it has addresses; without a name, give the address as the host")
	}
	lookup := c.LookupFunc
	c.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if at := slices.Index(hosts, host); at >= 0 {
			host = cmp.Or(addresses[at], host)
		}
		return lookup(ctx, host)
	}
	return nil
}

// balanceHosts shuffles the hosts once, because a replica keeps all its connections on one.
func (c connection) balanceHosts(value string) error {
	if value != "random" {
		return only("disable", "random")(c, value)
	}
	attempts, ranks := c.attempts(), map[hostPort]int{}
	for _, attempt := range attempts {
		ranks[hostPort{attempt.Host, attempt.Port}] = rand.Int()
	}
	slices.SortStableFunc(attempts, func(a, b *pgconn.FallbackConfig) int {
		return cmp.Compare(ranks[hostPort{a.Host, a.Port}], ranks[hostPort{b.Host, b.Port}])
	})
	c.Host, c.Port, c.TLSConfig, c.Fallbacks = attempts[0].Host, attempts[0].Port, attempts[0].TLSConfig, attempts[1:]
	return nil
}

func (c connection) setFallbackName(name string) error {
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], name)
	return nil
}

func tlsVersion(set func(*tls.Config, uint16)) clientKey {
	versions := map[string]uint16{"tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}
	return func(c connection, value string) error {
		version, ok := versions[strings.ToLower(value)]
		if !ok {
			return errors.New("must be TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3")
		}
		for _, attempt := range c.attempts() {
			if attempt.TLSConfig != nil {
				set(attempt.TLSConfig, version)
			}
		}
		return nil
	}
}

func (c connection) setStatementCache(size int) {
	c.StatementCacheCapacity = size
	if size == 0 {
		c.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
}

func (c connection) setPooled(value string) error {
	pooled, err := strconv.ParseBool(value)
	if err != nil {
		return errors.New("must be true or false")
	}
	if pooled {
		c.setStatementCache(0)
	}
	return nil
}
