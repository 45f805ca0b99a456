package api

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/cairn-server/cairn/internal/config"
)

func TestCrossOrigin(t *testing.T) {
	t.Parallel()
	const origin = "https://app.example"
	for _, tc := range []struct {
		name     string
		settings config.CORS
		want     string
	}{
		{"any origin", config.CORS{AllowOrigins: []string{"*"}}, "*"},
		{"any origin with credentials", config.CORS{AllowOrigins: []string{"*"}, AllowCredentials: true}, origin},
		{"listed", config.CORS{AllowOrigins: []string{origin}}, origin},
		{"matched", config.CORS{AllowOriginRegex: regexp.MustCompile(`^https://\w+\.example$`)}, origin},
		{"not listed", config.CORS{AllowOrigins: []string{"https://other.example"}}, ""},
		{"none listed", config.CORS{}, ""},
		{"another method", config.CORS{AllowOrigins: []string{origin}, AllowMethods: []string{"GET"}}, ""},
		{"another header", config.CORS{AllowOrigins: []string{origin}, AllowHeaders: []string{"X-Other"}}, ""},
		{"JSON needs no listing", config.CORS{AllowOrigins: []string{origin}, AllowHeaders: []string{"X-Api-Key"}}, origin},
	} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodOptions, "/threads", nil)
		request.Header.Set("Origin", origin)
		request.Header.Set("Access-Control-Request-Method", http.MethodPatch)
		request.Header.Set("Access-Control-Request-Headers", "content-type,x-api-key")
		response := httptest.NewRecorder()
		crossOrigin(tc.settings)(http.NotFoundHandler()).ServeHTTP(response, request)
		if got := response.Header().Get("Access-Control-Allow-Origin"); got != tc.want {
			t.Errorf("%s: allowed origin = %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestWebSocketsObeyTheCORSSettings(t *testing.T) {
	t.Parallel()
	const page = "https://app.example"
	for _, tc := range []struct {
		name, origin string
		settings     config.CORS
		want         string
	}{
		{"the server's own page", "http://example.com", config.CORS{}, "session=1"},
		{"not a browser", "", config.CORS{}, "session=1"},
		{"allowed with credentials", page, config.CORS{AllowOrigins: []string{page}, AllowCredentials: true}, "session=1"},
		{"allowed without", page, config.CORS{AllowOrigins: []string{"*"}}, ""},
		{"not allowed", page, config.CORS{AllowCredentials: true}, "refused"},
	} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
		request.Header = http.Header{"Origin": {tc.origin}, "Upgrade": {"WebSocket"}, "Cookie": {"session=1"}}
		got, server := "refused", &Server{options: Options{CORS: tc.settings}}
		server.checkOrigin(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			got = r.Header.Get("Cookie")
		})).ServeHTTP(httptest.NewRecorder(), request)
		if got != tc.want {
			t.Errorf("%s: cookie = %q, want %q", tc.name, got, tc.want)
		}
	}
}
