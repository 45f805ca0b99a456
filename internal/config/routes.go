package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Routes holds the settings of "http" that say where routes are served and which
// headers graphs see.
type Routes struct {
	// MountPrefix is "", or begins with a slash and does not end in one.
	MountPrefix string
	// Disabled lists the route groups that http.disable_* removes: any of assistants, threads,
	// runs, store, mcp, ui, meta and event_streaming.
	Disabled []string
	// Headers is "configurable_headers".
	Headers HeaderRules
}

// HeaderRules selects a request's headers. The zero value selects none.
type HeaderRules struct {
	// Includes and Excludes are in lower case. In them * stands for any text.
	Includes, Excludes []string
}

// withheld headers hold the platform's credentials, so no wildcard selects them.
var withheld = []string{"x-api-key", "x-tenant-id", "x-service-key"}

// Selects reports whether the rules select a header, whose name must be in lower case.
func (h HeaderRules) Selects(name string) bool {
	matches := func(pattern string) bool { return matchesWildcard(pattern, name) }
	if slices.ContainsFunc(h.Excludes, matches) {
		return false
	}
	return slices.Contains(h.Includes, name) || !slices.Contains(withheld, name) && slices.ContainsFunc(h.Includes, matches)
}

func matchesWildcard(pattern, text string) bool {
	parts := strings.Split(pattern, "*")
	text, ok := strings.CutPrefix(text, parts[0])
	if !ok || len(parts) == 1 {
		return ok && text == ""
	}
	for _, part := range parts[1 : len(parts)-1] {
		if _, text, ok = strings.Cut(text, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(text, parts[len(parts)-1])
}

var mountPrefix = regexp.MustCompile(`^(/[\w~-][\w.~-]*)*$`)

func (p *Project) readRoutes(http node) {
	for _, group := range []string{"assistants", "threads", "runs", "store", "mcp", "ui", "meta", "event_streaming"} {
		if http.get("disable_" + group).flag(false) {
			p.Routes.Disabled = append(p.Routes.Disabled, group)
		}
	}
	p.Routes.Headers = readHeaderRules(http.get("configurable_headers"))

	key := http.get("mount_prefix")
	prefix, source := key.text(), ""
	if prefix == "" {
		prefix, source = strings.TrimSpace(p.Getenv("MOUNT_PREFIX")), " (from MOUNT_PREFIX)"
	}
	p.Routes.MountPrefix = strings.TrimSuffix(prefix, "/")
	if !mountPrefix.MatchString(p.Routes.MountPrefix) {
		key.fail(`must be a path such as "/api/agents", not %q%s`, prefix, source)
	}
}

func readHeaderRules(rules node) HeaderRules {
	for _, member := range rules.unknown("includes", "include", "excludes", "exclude") {
		member.fail("unknown key; the keys are includes and excludes")
	}
	lowered := func(key string) (patterns []string) {
		for _, pattern := range slices.Concat(rules.get(key).texts(), rules.get(key+"s").texts()) {
			patterns = append(patterns, strings.ToLower(pattern))
		}
		return patterns
	}
	return HeaderRules{Includes: lowered("include"), Excludes: lowered("exclude")}
}

// App is what "http" says of the project's own routes.
type App struct {
	// Code is nil without "http.app".
	Code *Code
	// Authenticated is "enable_custom_route_auth".
	Authenticated bool
	// AuthFirst says that a request is authenticated before the app's middleware sees it.
	AuthFirst bool
	// OwnRoutesOnly keeps the app's middleware from running for the built-in routes.
	OwnRoutesOnly bool
}

// readApp reads the settings of the project's own routes. It records mistakes in the file, and
// returns any in the environment.
func (p *Project) readApp(http node) error {
	const variable, ownRoutesOnly = "CAIRN_APP_MIDDLEWARE", "custom-routes-only"
	value := strings.TrimSpace(p.Getenv(variable))
	p.App = App{Code: p.readCode(http.get("app")), Authenticated: http.get("enable_custom_route_auth").flag(false), OwnRoutesOnly: value == ownRoutesOnly}

	key := http.get("middleware_order")
	key.choice("auth_first", "middleware_first")
	order := key.text()
	// The Agent Server for JavaScript authenticates first.
	isHono := p.App.Code != nil && p.App.Code.Language() == JavaScript
	p.App.AuthFirst = order == "auth_first" || order == "" && isHono
	switch {
	case order != "middleware_first" || !p.App.Authenticated:
	case isHono:
		key.fail("a request for a Hono app's route is authenticated before the app sees it: set auth_first, or remove the key")
	case p.App.OwnRoutesOnly:
		key.fail("with %s=%s a request is authenticated before the app sees it: set auth_first, or remove the key", variable, value)
	}

	if value != "" && !p.App.OwnRoutesOnly {
		return fmt.Errorf("%s%s: must be %s or unset, not %q", p.origin(variable), variable, ownRoutesOnly, value)
	}
	return nil
}
