package config

import (
	"fmt"
	"strings"
)

// MiddlewareConsent is the setting by which the operator accepts that the app's middleware does not
// run for the built-in routes.
const MiddlewareConsent = "CAIRN_APP_MIDDLEWARE=custom-routes-only"

// App is what "http" says of the project's own routes.
type App struct {
	// Code is nil without "http.app".
	Code *Code
	// Authenticated is "enable_custom_route_auth".
	Authenticated bool
	// MiddlewareConsent says that the variable of that name is set.
	MiddlewareConsent bool
}

// readApp reads the settings of the project's own routes. It records mistakes in the file, and
// returns any in the environment.
func (p *Project) readApp(http node) error {
	p.App = App{Code: p.readCode(http.get("app")), Authenticated: http.get("enable_custom_route_auth").flag(false)}
	// The order matters only if the app's routes are authenticated.
	if order := http.get("middleware_order"); order.choice("auth_first", "middleware_first") == "middleware_first" && p.App.Authenticated {
		order.fail("Cairn authenticates a request before the app sees it: set auth_first, or remove the key")
	}

	name, consent, _ := strings.Cut(MiddlewareConsent, "=")
	value := strings.TrimSpace(p.Getenv(name))
	p.App.MiddlewareConsent = value == consent
	if value != "" && value != consent {
		return fmt.Errorf("%s%s: must be %s or unset, not %q", p.origin(name), name, consent, value)
	}
	return nil
}
