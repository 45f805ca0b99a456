package webhooks

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cairn-server/cairn/internal/fault"
)

// maxURLLength is the limit without a url block in the configuration.
const maxURLLength = 65536

// policy says where webhooks may go. The zero value is the default.
type policy struct {
	domains       []string
	ports         []int
	maxLength     int
	requireHTTPS  bool
	allowLoopback bool
	refusePrivate bool
	// relativeOnly makes an empty list of domains allow no host, instead of any.
	relativeOnly bool
}

type resolver func(ctx context.Context, host string) ([]netip.Addr, error)

var (
	hostName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	// Some resolvers read a name that ends in a number, such as 2130706433 or 0x7f.1, as an address.
	numericName  = regexp.MustCompile(`(^|\.)(\d+|0x[0-9a-f]*)$`)
	loopbackName = regexp.MustCompile(`(^|\.)localhost$`)
	internalName = regexp.MustCompile(`^(metadata(\.google\.internal|\.goog)?|instance-data(\..+\.internal)?|kubernetes(\.default)?|.+\.svc|.+\.cluster\.local)$`)

	// Link-local addresses, where most clouds keep their metadata, are refused by class.
	metadataRanges = ranges("100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128")
	// 2001::/32 is Teredo, which tunnels to any IPv4 address.
	reservedRanges = ranges("0.0.0.0/8", "240.0.0.0/4", "2001::/32")
	// These ranges are not officially private, but are used as if they were.
	sharedRanges = ranges("100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "fec0::/10", "64:ff9b:1::/48")
	// These IPv6 addresses end in the IPv4 address they stand for.
	translatedRanges = ranges("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/96")
	sixToFour        = netip.MustParsePrefix("2002::/16")
)

func invalidURL(format string, args ...any) error {
	return fault.New(fault.Invalid, "webhook: "+format, args...)
}

// checkURL applies every rule that needs no name resolved. A relative URL comes back without a host.
// Refusals do not quote the URL, which may hold a secret.
func (p policy) checkURL(raw string) (*url.URL, error) {
	if limit := cmp.Or(p.maxLength, maxURLLength); utf8.RuneCountInString(raw) > limit {
		return nil, invalidURL("the URL is longer than %d characters (webhooks.url.max_url_length)", limit)
	}
	target, err := url.Parse(raw)
	if err != nil || !utf8.ValidString(raw) || strings.ContainsRune(raw, 0) || strings.Contains(target.RawQuery, " ") {
		return nil, invalidURL("not a valid URL")
	}
	if strings.HasPrefix(raw, "/") && !strings.HasPrefix(raw, "//") {
		if !p.allowLoopback {
			return nil, invalidURL("relative URLs are refused (webhooks.url.disable_loopback)")
		}
		return target, nil
	}
	port, web := map[string]int{"http": 80, "https": 443}[target.Scheme]
	if !web || target.Hostname() == "" {
		return nil, invalidURL("must be an http or https URL with a host, or a path that begins with /")
	}
	if p.requireHTTPS && target.Scheme != "https" {
		return nil, invalidURL("must use https (webhooks.url.require_https)")
	}
	if target.Port() != "" {
		if port, err = strconv.Atoi(target.Port()); err != nil || !validPort(port) {
			return nil, invalidURL("the port must be between 1 and 65535")
		}
	}
	if len(p.ports) > 0 && !slices.Contains(p.ports, port) {
		return nil, invalidURL("port %d is not in webhooks.url.allowed_ports", port)
	}
	return target, p.checkHost(canonicalHost(target.Hostname()))
}

func (p policy) checkHost(host string) error {
	address, literal := addressOf(host)
	switch {
	case !literal && !hostName.MatchString(host):
		return invalidURL("%q is not a valid host; write an international name in its xn-- form", host)
	case p.lists(host):
		return nil
	case len(p.domains) > 0 || p.relativeOnly:
		return invalidURL("%s is not in webhooks.url.allowed_domains", host)
	case literal:
		return p.checkAddress(host, address)
	case numericName.MatchString(host):
		return invalidURL("%s is neither a name nor an IP address in its usual form", host)
	case loopbackName.MatchString(host) && !p.allowLoopback:
		return invalidURL("%s is a loopback host (webhooks.url.disable_loopback)", host)
	case internalName.MatchString(host):
		return invalidURL("%s is a metadata or cluster-internal host, and not in webhooks.url.allowed_domains", host)
	}
	return nil
}

// addresses resolves a host, and refuses it if any of its addresses is refused.
func (p policy) addresses(ctx context.Context, resolve resolver, host string) (found []netip.Addr, err error) {
	if address, literal := addressOf(host); literal {
		found = []netip.Addr{address}
	} else if found, err = resolve(ctx, host); err != nil {
		return nil, err
	}
	if !p.lists(canonicalHost(host)) {
		for _, address := range found {
			if err := p.checkAddress(host, address); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

// checkAddress refuses an address that the policy forbids. Its errors name only the host, because
// the caller may not be allowed to learn the address.
func (p policy) checkAddress(host string, address netip.Addr) error {
	address = address.WithZone("")
	inner := embeddedIPv4(address)
	switch {
	case inner.IsLoopback():
		if !p.allowLoopback {
			return invalidURL("%s is a loopback host (webhooks.url.disable_loopback)", host)
		}
	case inner.IsLinkLocalUnicast() || within(metadataRanges, inner):
		return invalidURL("%s has a link-local or metadata address, and is not in webhooks.url.allowed_domains", host)
	case !inner.IsGlobalUnicast() || within(reservedRanges, inner):
		return invalidURL("%s has an unspecified, multicast or reserved address", host)
	case p.refusePrivate && (inner.IsPrivate() || within(sharedRanges, inner) || within(sharedRanges, address)):
		return invalidURL("%s has a private address (webhooks.url.disable_private_ips)", host)
	}
	return nil
}

func (p policy) lists(host string) bool {
	return slices.ContainsFunc(p.domains, func(domain string) bool {
		suffix, wildcard := strings.CutPrefix(domain, "*")
		return host == domain || wildcard && strings.HasSuffix(host, suffix)
	})
}

// embeddedIPv4 returns the IPv4 address that an IPv6 address leads to, or else the address itself.
func embeddedIPv4(address netip.Addr) netip.Addr {
	octets := address.As16()
	switch {
	case address != netip.IPv6Loopback() && within(translatedRanges, address):
		return netip.AddrFrom4([4]byte(octets[12:]))
	case sixToFour.Contains(address):
		return netip.AddrFrom4([4]byte(octets[2:6]))
	}
	return address
}

// canonicalHost removes a final dot and lowers ASCII letters only, because Unicode's rules would
// turn some other letters into ASCII.
func canonicalHost(host string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, strings.TrimSuffix(host, "."))
}

func addressOf(host string) (address netip.Addr, literal bool) {
	address, err := netip.ParseAddr(host)
	return address, err == nil
}

func validPort(port int) bool { return 1 <= port && port <= 65535 }

func ranges(texts ...string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}

func within(prefixes []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}
