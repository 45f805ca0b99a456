package api

import (
	"net/http"
	"strings"

	"github.com/cairn-server/cairn/internal/fault"
)

func noRoute(r *http.Request) error {
	return fault.New(fault.NotFound, "no route %s %s", r.Method, r.URL.Path)
}

// mounted takes http.mount_prefix off the path. Probes stay at the root as well.
// Location headers do not gain the prefix, because the SDKs add them to their own URL, which has it.
func (s *Server) mounted(next http.Handler) http.Handler {
	prefix := s.options.Routes.MountPrefix
	if prefix == "" {
		return next
	}
	stripped := http.StripPrefix(prefix, next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case isLoopback(r), isProbe(path):
			next.ServeHTTP(w, r)
		case path == prefix, strings.HasPrefix(path, prefix+"/"):
			stripped.ServeHTTP(w, r)
		default:
			writeDetail(w, http.StatusNotFound, "no route "+r.Method+" "+path+"; the routes are under "+prefix)
		}
	})
}
