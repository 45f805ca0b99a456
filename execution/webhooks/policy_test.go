package webhooks

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/fault"
)

// resolverOf answers from a table, so that no test asks a name server.
func resolverOf(table map[string]string) resolver {
	return func(_ context.Context, host string) (found []netip.Addr, err error) {
		for text := range strings.FieldsSeq(table[host]) {
			found = append(found, netip.MustParseAddr(text))
		}
		if found == nil {
			err = errors.New("no such host")
		}
		return found, err
	}
}

// Check connects to nothing: these addresses are only compared.
func TestPolicy(t *testing.T) {
	t.Parallel()
	resolve := resolverOf(map[string]string{
		"public.test": "203.0.113.5", "private.test": "10.1.2.3", "loop.test": "::ffff:127.0.0.1",
		"mixed.test": "203.0.113.5 169.254.169.254", "localhost": "127.0.0.1", "a.corp.test": "127.0.0.1",
	})
	const (
		allowed  = ""
		loopback = `{"url": {"disable_loopback": false}}`
		private  = `{"url": {"disable_private_ips": true}}`
		listed   = `{"url": {"allowed_domains": ["*.corp.test", "Hooks.Default.svc", "127.0.0.1"], "disable_private_ips": true}}`
	)
	long := "https://public.test/" + strings.Repeat("a", 2048)
	for _, tc := range []struct {
		config, want string
		urls         []string
	}{
		{"", allowed, []string{"http://public.test:8080/a?b=c", "HTTPS://u:p@public.test", "http://private.test", "http://unknown.test", "http://[2001:db8::1]", "http://[64:ff9b::203.0.113.5]", long}},
		{"", "disable_loopback", []string{
			"/hook", "http://localhost", "http://LocalHost./", "http://a.localhost", "http://127.8.8.8", "http://[::1]", "http://loop.test",
			"http://[::ffff:127.0.0.1]", "http://[::127.0.0.1]", "http://[64:ff9b::7f00:1]", "http://[2002:7f00:1::]", "http://public.test@127.0.0.1",
		}},
		{loopback, "metadata", []string{
			"http://169.254.169.254", "http://[::ffff:a9fe:a9fe]", "http://[fe80::1%25eth0]", "http://[fd00:ec2::254%25x]", "http://100.100.100.200", "http://168.63.129.16",
			"http://mixed.test", "http://metadata.google.internal.", "http://kubernetes.default", "http://db.default.svc", "http://db.default.svc.cluster.local",
		}},
		{loopback, "unspecified", []string{"http://0.0.0.0", "http://0.1.2.3", "http://[::]", "http://224.0.0.1", "http://255.255.255.255", "http://[2001::1]"}},
		{"", "usual form", []string{"http://2130706433", "http://0x7f.1", "http://0177.0.0.1", "http://127.1", "http://0X7F000001"}},
		{"", "not a valid host", []string{"http://ｌocalhost", "http://a..b", "http://\u212aubernetes"}},
		{loopback, "http or https", []string{"", "hook", "//public.test/a", "ftp://public.test", "file:///a", "http:///a", "http://:80"}},
		{loopback, "not a valid URL", []string{"http://public.test/\x00", "http://public.test/#\x00", "/a\r\nb", "http://public.test/\xff", "http://public.test/?a b", "http://[::1"}},
		{"", "between 1 and 65535", []string{"http://public.test:0", "http://public.test:65536"}},
		{loopback, allowed, []string{"/hook?a=b", "http://localhost:8000", "http://[::1]", "http://loop.test", "http://public.test"}},
		{loopback, "max_url_length", []string{long}},
		{private, "disable_private_ips", []string{"http://private.test", "http://192.168.0.1", "http://100.64.0.1", "http://[fd12::1]", "http://[::ffff:172.16.0.1]"}},
		{private, "disable_loopback", []string{"http://localhost"}},
		{listed, allowed, []string{"http://a.corp.test", "http://a.b.CORP.test.", "http://hooks.default.svc", "http://127.0.0.1"}},
		{listed, "allowed_domains", []string{"http://corp.test", "http://xcorp.test", "http://a.corp.test.public.test", "http://public.test"}},
		{`{"url": {"require_https": true}}`, "require_https", []string{"http://public.test"}},
		{`{"url": {"allowed_ports": [443], "require_https": true}}`, allowed, []string{"https://public.test", "https://public.test:443"}},
		{`{"url": {"allowed_ports": [443]}}`, "allowed_ports", []string{"http://public.test", "https://public.test:8443"}},
	} {
		outbox := &Outbox{sender: &sender{config: parse(t, tc.config), resolve: resolve}}
		for _, url := range tc.urls {
			err := outbox.Check(t.Context(), url)
			if kind, text := fault.Of(err); (err == nil) != (tc.want == allowed) || err != nil && (kind != fault.Invalid || !strings.Contains(text, tc.want)) {
				t.Errorf("%.60q under %s: error = %v, want %q", url, tc.config, err, tc.want)
			}
		}
	}
}
