package project

import (
	"net/http"
	"regexp"

	"github.com/cairn-server/cairn/api"
)

var (
	// A GET that follows a run or probes the database writes rows too.
	resourcePath  = regexp.MustCompile(`^/(assistants|threads|runs|store)/`)
	followingPath = regexp.MustCompile(`/(stream|join|events)$`)
	queryPath     = regexp.MustCompile(`/(search|count|versions|history|namespaces|state/checkpoint)$`)
)

// ServeLoopbackReads is ServeLoopback for a command that writes nothing. It refuses every request that might.
func (w *Workers) ServeLoopbackReads(router *api.Server) {
	routes := router.Loopback(w.loopback.Token)
	w.loopbackRoutes.Store(new(http.Handler(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		path := request.URL.Path
		reads := request.Method == http.MethodGet && !followingPath.MatchString(path) || request.Method == http.MethodPost && queryPath.MatchString(path)
		if !reads || !resourcePath.MatchString(path) {
			http.Error(response, "this command only reads, and refuses "+request.Method+" "+path, http.StatusForbidden)
			return
		}
		routes.ServeHTTP(response, request)
	}))))
}
