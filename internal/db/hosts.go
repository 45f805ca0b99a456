package db

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// nextHostTimeout is how long a host may take to answer when the URI names others.
const nextHostTimeout = 5 * time.Second

type hostPort struct {
	host string
	port uint16
}

func hasSeveralHosts(config *pgx.ConnConfig) bool {
	// With sslmode=prefer a single host is its own fallback.
	return slices.ContainsFunc(config.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.Host != config.Host || f.Port != config.Port })
}

// hostTracker remembers which of a URI's hosts is in use. The driver tries them in the URI's order,
// so after a failover every new connection would first wait for the host that no longer answers.
type hostTracker struct {
	// names has the host that each address was looked up for.
	names   sync.Map
	current atomic.Pointer[hostPort]
}

// track notes the host of each connection that is made with config, and calls moved when that changes.
func (h *hostTracker) track(config *pgx.ConnConfig, moved func()) {
	lookup, validate := config.LookupFunc, config.ValidateConnect
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		addresses, err := lookup(ctx, host)
		for _, address := range addresses {
			h.names.Store(address, host)
		}
		return addresses, err
	}
	config.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		if validate != nil {
			if err := validate(ctx, conn); err != nil {
				return err
			}
		}
		reached := h.hostOf(conn.Conn().RemoteAddr())
		if before := h.current.Swap(&reached); before != nil && *before != reached {
			moved()
		}
		return nil
	}
}

// hostOf returns the host of the URI that an address belongs to. It returns the zero value for a
// Unix socket, where connecting never hangs.
func (h *hostTracker) hostOf(remote net.Addr) (found hostPort) {
	if tcp, ok := remote.(*net.TCPAddr); ok {
		name, _ := h.names.Load(tcp.IP.String())
		found.host, _ = name.(string)
		found.port = tcp.AddrPort().Port()
	}
	return found
}

// currentFirst reorders config's hosts so that the one in use is tried first.
func (h *hostTracker) currentFirst(config *pgx.ConnConfig) {
	current := h.current.Load()
	if current == nil {
		return
	}
	var first, rest []*pgconn.FallbackConfig
	primary := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	for _, candidate := range append([]*pgconn.FallbackConfig{primary}, config.Fallbacks...) {
		if *current == (hostPort{candidate.Host, candidate.Port}) {
			first = append(first, candidate)
		} else {
			rest = append(rest, candidate)
		}
	}
	all := slices.Concat(first, rest)
	config.Host, config.Port, config.TLSConfig, config.Fallbacks = all[0].Host, all[0].Port, all[0].TLSConfig, all[1:]
}
