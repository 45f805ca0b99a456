package webhooks

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/jsonx"
)

const (
	defaultEnvPrefix = "LG_WEBHOOK_"
	// defaultURLLength applies once the configuration has a url block.
	defaultURLLength = 2048
	sentAtField      = "webhook_sent_at"
)

var (
	payloadFields = []string{
		"run_id", "thread_id", "assistant_id", "created_at", "updated_at", "metadata", "kwargs", "multitask_strategy",
		"status", "run_started_at", "run_ended_at", sentAtField, "values", "error",
	}
	reservedHeaders = []string{"host", "content-length", "transfer-encoding", "connection", "webhook-id", "webhook-timestamp", "webhook-signature"}
	// credentialHeaders hold a secret even if it is written out in the configuration.
	credentialHeaders = []string{"authorization", "cookie", "x-api-key"}

	headerName    = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")
	headerValue   = regexp.MustCompile(`^[^\x00-\x08\x0a-\x1f\x7f]*$`)
	placeholder   = regexp.MustCompile(`\$\{\{.*?(\}\}|$)`)
	envReference  = regexp.MustCompile(`^\$\{\{\s*env\.(\w+)\s*\}\}$`)
	domainPattern = regexp.MustCompile(`^(\*\.)?[\w-]+(\.[\w-]+)*$`)
)

// Config is the "webhooks" object of langgraph.json. The zero value holds the defaults.
type Config struct {
	headers http.Header
	// secretHeader names one of the headers that hold a secret, if any does.
	secretHeader string
	fields       []string // nil allows all
	policy       policy
}

// ParseConfig reads the object, which may be absent, and fills its headers from the environment.
func ParseConfig(raw json.RawMessage, getenv func(string) string) (Config, error) {
	var config Config
	var headers map[string]string
	var rules json.RawMessage
	envPrefix := defaultEnvPrefix
	err := readObject("webhooks", raw, map[string]member{
		"headers":        {&headers, "an object of strings"},
		"env_prefix":     {&envPrefix, "a string"},
		"allowed_fields": {&config.fields, "a list of strings"},
		"url":            {&rules, "an object"},
	})
	if err != nil {
		return Config{}, err
	}
	for _, field := range config.fields {
		if !slices.Contains(payloadFields, field) {
			return Config{}, fmt.Errorf("webhooks.allowed_fields: %q is not one of %s", field, strings.Join(payloadFields, ", "))
		}
	}
	config.headers = http.Header{}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		value, err := expandHeader(name, headers[name], envPrefix, getenv)
		if err != nil {
			return Config{}, fmt.Errorf("webhooks.headers.%s: %w", name, err)
		}
		config.headers.Set(name, value)
		if placeholder.MatchString(headers[name]) || slices.Contains(credentialHeaders, strings.ToLower(name)) {
			config.secretHeader = name
		}
	}
	if !jsonx.IsNull(rules) {
		if config.policy, err = parsePolicy(rules); err != nil {
			return Config{}, err
		}
	}
	return config, nil
}

// ProtectSecrets is called on a server with users, because any user can choose a webhook's URL and
// would then be sent the headers. If a header holds a secret, the configuration must list where
// webhooks may go, and an empty list allows no host.
func (c *Config) ProtectSecrets() error {
	switch {
	case c.secretHeader == "" || len(c.policy.domains) > 0:
	case c.policy.domains != nil && c.policy.allowLoopback:
		c.policy.relativeOnly = true
	default:
		return fmt.Errorf("webhooks.headers.%s holds a secret, which any user could have sent to a URL of their own: "+
			"list the receivers' hosts in webhooks.url.allowed_domains, "+
			"or allow only relative URLs by setting it to [] and webhooks.url.disable_loopback to false", c.secretHeader)
	}
	return nil
}

func (c Config) allows(field string) bool { return c.fields == nil || slices.Contains(c.fields, field) }

func parsePolicy(raw json.RawMessage) (policy, error) {
	p := policy{maxLength: defaultURLLength}
	disableLoopback := true
	err := readObject("webhooks.url", raw, map[string]member{
		"allowed_domains":     {&p.domains, "a list of strings"},
		"allowed_ports":       {&p.ports, "a list of integers"},
		"require_https":       {&p.requireHTTPS, "true or false"},
		"max_url_length":      {&p.maxLength, "an integer"},
		"disable_loopback":    {&disableLoopback, "true or false"},
		"disable_private_ips": {&p.refusePrivate, "true or false"},
	})
	if err != nil {
		return p, err
	}
	p.allowLoopback = !disableLoopback
	if p.maxLength < 1 {
		return p, fmt.Errorf("webhooks.url.max_url_length: must be at least 1, not %d", p.maxLength)
	}
	for _, port := range p.ports {
		if !validPort(port) {
			return p, fmt.Errorf("webhooks.url.allowed_ports: %d is not between 1 and 65535", port)
		}
	}
	for i, domain := range p.domains {
		p.domains[i] = canonicalHost(domain)
		if _, literal := addressOf(p.domains[i]); !literal && !domainPattern.MatchString(p.domains[i]) {
			return p, fmt.Errorf("webhooks.url.allowed_domains: %q is not a host like example.com or *.example.com", domain)
		}
	}
	return p, nil
}

// expandHeader validates a header and fills in its placeholders. Its errors never quote the value,
// which is often a secret.
func expandHeader(name, template, envPrefix string, getenv func(string) string) (value string, err error) {
	if !headerName.MatchString(name) {
		return "", errors.New("not a valid header name")
	}
	if slices.Contains(reservedHeaders, strings.ToLower(name)) {
		return "", errors.New("the server sets this header itself")
	}
	value = placeholder.ReplaceAllStringFunc(template, func(found string) (text string) {
		if match := envReference.FindStringSubmatch(found); match == nil {
			err = errors.New("a placeholder must have the form ${{ env.NAME }}")
		} else if !strings.HasPrefix(match[1], envPrefix) {
			err = fmt.Errorf("the variable %s does not begin with %s (webhooks.env_prefix)", match[1], envPrefix)
		} else if text = getenv(match[1]); text == "" {
			err = fmt.Errorf("the variable %s is not set", match[1])
		}
		return text
	})
	if err == nil && !headerValue.MatchString(value) {
		err = errors.New("the value holds a line break or another control character")
	}
	return value, err
}

type member struct {
	target any
	shape  string
}

// readObject decodes each member into its target, and refuses those it does not know.
func readObject(path string, raw json.RawMessage, members map[string]member) error {
	if jsonx.IsNull(raw) {
		return nil
	}
	object := jsonx.AsObject(raw)
	if object == nil {
		return fmt.Errorf("%s: must be an object", path)
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		m, known := members[key]
		if !known {
			return fmt.Errorf("%s.%s: unknown key; the keys are %s", path, key, strings.Join(slices.Sorted(maps.Keys(members)), ", "))
		}
		if json.Unmarshal(object[key], m.target) != nil {
			return fmt.Errorf("%s.%s: must be %s", path, key, m.shape)
		}
	}
	return nil
}
