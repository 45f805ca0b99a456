package config

import (
	"fmt"
	"slices"
	"strings"
)

// option is a setting of the Agent Server that Cairn does not support.
type option struct {
	// Either key, a dotted path in langgraph.json, or variable is set.
	key, variable string
	// accepted lists the values, in lower case, that ask for what Cairn does anyway.
	accepted []string
	// warnOnly options get a warning. The others stop the server.
	warnOnly bool
	// otherwise says what would happen if the option were ignored.
	otherwise string
}

const (
	leftOpen     = "the server would be open to everyone"
	noCloudLogin = "only the credentials in the URI would be used"
)

var off = []string{"false", "0"}

// unsupported lists every such option, so that none is silently ignored. http.disable_a2a is not
// listed, because there are no such routes.
var unsupported = []option{
	{key: "auth.allow_langsmith_api_keys", accepted: off, otherwise: "keys would not be checked with LangSmith"},
	{key: "store.scopes", otherwise: "Aegra's rule on who shares which items would not hold; write it as a store handler of auth.path"},
	{key: "priority", otherwise: "runs would start oldest first"},

	{variable: "LANGGRAPH_AUTH_TYPE", accepted: []string{"noop"}, otherwise: leftOpen},
	{variable: "AGENT_POSTGRES_IAM_AUTH_PROVIDER", otherwise: noCloudLogin},
	{variable: "AGENT_REDIS_IAM_AUTH_PROVIDER", otherwise: noCloudLogin},
	{variable: "CRON_SCHEDULER_SLEEP_TIME", warnOnly: true, otherwise: "crons fire when they are due"},
}

func (o option) askedFor(value string) bool {
	value = strings.ToLower(strings.TrimSpace(value))
	return !slices.Contains([]string{"", "{}", "null"}, value) && !slices.Contains(o.accepted, value)
}

func (o option) explain() string {
	if o.warnOnly {
		return "not supported, and ignored: " + o.otherwise
	}
	return "not supported by this version of Cairn (" + o.otherwise + "); remove it to start without it"
}

// checkUnsupported records refused keys as mistakes, and returns the refused variables.
func (p *Project) checkUnsupported(root node) (refused []error) {
	for _, o := range unsupported {
		if o.key != "" {
			switch n := root.get(o.key); {
			case !o.askedFor(strings.Trim(string(n.raw()), `"`)):
			case o.warnOnly:
				p.warn(n, "%s", o.explain())
			default:
				n.fail("%s", o.explain())
			}
			continue
		}
		if !o.askedFor(p.Getenv(o.variable)) {
			continue
		}
		err := fmt.Errorf("%s%s: %s", p.origin(o.variable), o.variable, o.explain())
		if o.warnOnly {
			p.Warnings = append(p.Warnings, err.Error())
		} else {
			refused = append(refused, err)
		}
	}
	return refused
}

// origin is the prefix that tells where a variable was set.
func (p *Project) origin(variable string) string {
	switch _, ours := p.Env[variable]; {
	case !ours:
		return fromProcess
	case p.EnvFile != "":
		return p.EnvFile + ": "
	default:
		return p.File + ": env."
	}
}
