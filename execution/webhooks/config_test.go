package webhooks

import (
	"encoding/json"
	"strings"
	"testing"
)

func environment(name string) string {
	return map[string]string{"LG_WEBHOOK_TOKEN": "s3cret", "LG_WEBHOOK_LINES": "s3cret\nX-Other: 1", "MY_TOKEN": "mine"}[name]
}

func parse(t *testing.T, text string) Config {
	t.Helper()
	config, err := ParseConfig(json.RawMessage(text), environment)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func TestHeadersAreFilledFromTheEnvironment(t *testing.T) {
	t.Parallel()
	for config, want := range map[string]string{
		`{"headers": {"x-key": "plain $HOME"}}`:                                             "plain $HOME",
		`{"headers": {"x-key": "a ${{ env.LG_WEBHOOK_TOKEN }} ${{env.LG_WEBHOOK_TOKEN}}"}}`: "a s3cret s3cret",
		`{"headers": {"x-key": "${{ env.MY_TOKEN }}"}, "env_prefix": "MY_"}`:                "mine",
	} {
		if got := parse(t, config).headers.Get("X-Key"); got != want {
			t.Errorf("%s: header = %q, want %q", config, got, want)
		}
	}
}

func TestConfigErrorsNameTheKey(t *testing.T) {
	t.Parallel()
	for _, tc := range [][2]string{
		{`[]`, "webhooks: must be an object"},
		{`{"header": {}}`, "webhooks.header: unknown key"},
		{`{"headers": {"a": 1}}`, "webhooks.headers: must be an object of strings"},
		{`{"headers": {"a b": ""}}`, "webhooks.headers.a b: not a valid"},
		{`{"headers": {"Webhook-Id": "x"}}`, "webhooks.headers.Webhook-Id: the server sets"},
		{`{"headers": {"a": "${{ env.MY_TOKEN }}"}}`, "webhooks.headers.a: the variable MY_TOKEN does not begin with LG_WEBHOOK_"},
		{`{"headers": {"a": "${{ env.LG_WEBHOOK_NONE }} ${{ env.LG_WEBHOOK_TOKEN }}"}}`, "LG_WEBHOOK_NONE is not set"},
		{`{"headers": {"a": "s3cret ${{ env.LG_WEBHOOK_TOKEN"}}`, "webhooks.headers.a: a placeholder must"},
		{`{"headers": {"a": "${{ env.LG_WEBHOOK_LINES }}"}}`, "webhooks.headers.a: the value holds a line break"},
		{`{"allowed_fields": ["run"]}`, `webhooks.allowed_fields: "run"`},
		{`{"url": true}`, "webhooks.url: must be an object"},
		{`{"url": {"require_http": true}}`, "webhooks.url.require_http: unknown key"},
		{`{"url": {"require_https": "yes"}}`, "webhooks.url.require_https: must be true or false"},
		{`{"url": {"allowed_ports": [0]}}`, "webhooks.url.allowed_ports: 0"},
		{`{"url": {"max_url_length": 0}}`, "webhooks.url.max_url_length"},
		{`{"url": {"allowed_domains": ["https://example.com"]}}`, "webhooks.url.allowed_domains"},
		{`{"url": {"allowed_domains": ["*example.com"]}}`, "webhooks.url.allowed_domains"},
	} {
		_, err := ParseConfig(json.RawMessage(tc[0]), environment)
		if err == nil || !strings.Contains(err.Error(), tc[1]) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: error = %v, want %q and no secret", tc[0], err, tc[1])
		}
	}
}

func TestSecretHeadersGoOnlyWhereTheConfigurationSays(t *testing.T) {
	t.Parallel()
	const secret = `"headers": {"a": "plain", "X-Token": "${{ env.LG_WEBHOOK_TOKEN }}"}`
	for _, text := range []string{
		`{` + secret + `}`,
		`{` + secret + `, "url": {"disable_loopback": false, "allowed_domains": null}}`,
		`{` + secret + `, "url": {"allowed_domains": []}}`,
		`{"headers": {"Authorization": "Bearer s3cret"}}`,
	} {
		config := parse(t, text)
		err := config.ProtectSecrets()
		if err == nil || !strings.Contains(err.Error(), "webhooks.url.allowed_domains") || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: error = %v, want a refusal without the secret", text, err)
		}
	}
	for text, allowed := range map[string]map[string]bool{
		`{"headers": {"X-Source": "cairn"}, "url": {"allowed_domains": []}}`:          {"https://any.test": true},
		`{` + secret + `, "url": {"allowed_domains": ["ours.test"]}}`:                 {"https://ours.test": true, "https://any.test": false},
		`{` + secret + `, "url": {"allowed_domains": [], "disable_loopback": false}}`: {"/hook": true, "https://any.test": false, "http://127.0.0.1": false},
	} {
		config := parse(t, text)
		if err := config.ProtectSecrets(); err != nil {
			t.Errorf("%s: %v", text, err)
		}
		for url, want := range allowed {
			if _, err := config.policy.checkURL(url); (err == nil) != want {
				t.Errorf("%s: %s: error = %v, want allowed = %v", text, url, err, want)
			}
		}
	}
}
