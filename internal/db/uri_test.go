package db_test

import (
	"crypto/tls"
	"net/url"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestOtherClientsKeysTakeEffect(t *testing.T) {
	t.Parallel()
	uri, err := url.Parse(testdb.URI(t))
	if err != nil {
		t.Fatal(err)
	}
	uri.RawQuery = "hostaddr=" + uri.Hostname() + "&ssl=disable&keepalives=1&keepalives_idle=31&keepalives_interval=7&keepalives_count=5&tcp_user_timeout=9000" +
		"&prepared_statement_cache_size=0&gssencmode=disable&load_balance_hosts=random&client_encoding=utf8&fallback_application_name=shop&work_mem=5MB"
	uri.Scheme, uri.Host = "postgresql+asyncpg", "db.invalid:"+uri.Port()
	database, err := db.Open(t.Context(), db.Options{URI: uri.String()})
	if err != nil {
		t.Fatal(err)
	}
	defer database.Close()
	const query = `SELECT concat_ws(' ', current_setting('application_name'), current_setting('work_mem'), count(*)) FROM pg_prepared_statements`
	if got, err := db.One(t.Context(), database, pgx.RowTo[string], query); got != "shop 5MB 0" {
		t.Errorf("the name, work_mem and number of prepared statements are %q: %v", got, err)
	}

	if runtime.GOOS != "linux" {
		return
	}
	conn, err := pgx.ConnectConfig(t.Context(), database.ConnConfig())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close(t.Context()) }()
	socket, err := conn.PgConn().Conn().(syscall.Conn).SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	const idle, interval, count, userTimeout = 4, 5, 6, 18
	for option, want := range map[int]int{idle: 31, interval: 7, count: 5, userTimeout: 9000} {
		var got int
		_ = socket.Control(func(fd uintptr) { got, err = syscall.GetsockoptInt(int(fd), syscall.IPPROTO_TCP, option) })
		if got != want {
			t.Errorf("TCP option %d = %d, want %d: %v", option, got, want, err)
		}
	}
}

func TestOtherSpellingsOfTLSLeaveNoPlainConnection(t *testing.T) {
	t.Parallel()
	for uri, verified := range map[string]bool{
		"postgresql+asyncpg://db.test/a?ssl=require&ssl_min_protocol_version=TLSv1.3":     false,
		"postgresql+psycopg://db.test/a?ssl=verify-full&ssl_min_protocol_version=TLSv1.3": true,
		"host=db.test requiressl=1 ssl_min_protocol_version=TLSv1.3":                      false,
	} {
		config, err := db.ParseURI(uri)
		if err != nil {
			t.Fatal(err)
		}
		c := config.ConnConfig
		if c.TLSConfig == nil || len(c.Fallbacks) > 0 || c.TLSConfig.InsecureSkipVerify == verified || c.TLSConfig.MinVersion != tls.VersionTLS13 {
			t.Errorf("%s: TLS = %+v, fallbacks = %v", uri, c.TLSConfig, c.Fallbacks)
		}
	}
}

func TestKeysThatCannotTakeEffectAreRefused(t *testing.T) {
	t.Parallel()
	for key, want := range map[string]string{
		"gssencmode=require":          "gssencmode: only disable or prefer is supported",
		"sslcrl=/revoked.pem":         "sslcrl: not supported",
		"client_encoding=latin1":      "client_encoding: only utf8",
		"keepalives_idle=soon":        "keepalives_idle: must be a whole number",
		"hostaddr=::1,127.0.0.1":      "hostaddr: needs as many host names",
		"ssl=disable&sslmode=require": "sslmode disagrees with ssl",
		"ssl=maybe":                   "sslmode is invalid",
	} {
		if _, err := db.ParseURI("postgres://app:hunter2@db.test/a?" + key); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: error = %v, want %q", key, err, want)
		}
	}
}
