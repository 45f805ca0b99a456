package config

import (
	"strings"
	"testing"
)

func TestAuthSettings(t *testing.T) {
	settings, err := settingsOf(map[string]string{
		"CAIRN_API_KEYS": "ada:0123456789abcdef, urn:bob : 0123456789abcdeg", "CAIRN_ADMIN_API_KEYS": "root:0123456789abcdeh",
		"CAIRN_JWT_PUBLIC_KEY": `-----BEGIN A-----\nB`, "CAIRN_STORE_SHARED": "docs,team.notes",
	})
	same(t, err, nil)
	same(t, settings.Auth, Auth{
		JWT:     JWT{PublicKey: "-----BEGIN A-----\nB"},
		APIKeys: []APIKey{{"ada", "0123456789abcdef", false}, {"urn:bob", "0123456789abcdeg", false}, {"root", "0123456789abcdeh", true}},
		Shared:  [][]string{{"docs"}, {"team", "notes"}},
	})
}

func TestMistakesInAuthSettingsQuoteNoSecret(t *testing.T) {
	const secret = "hunter2-hunter2-hunter2-hunter2-hunter2"
	for want, env := range map[string]map[string]string{
		"CAIRN_JWT_SECRET: must have at least 32":       {"CAIRN_JWT_SECRET": "hunter2"},
		"CAIRN_JWT_JWKS_URL: cannot be combined":        {"CAIRN_JWT_SECRET": secret, "CAIRN_JWT_JWKS_URL": "https://a.example"},
		"CAIRN_JWT_JWKS_URL: must be an https":          {"CAIRN_JWT_JWKS_URL": "hunter2"},
		"CAIRN_JWT_PUBLIC_KEY: must be a key in PEM":    {"CAIRN_JWT_PUBLIC_KEY": "hunter2"},
		"CAIRN_JWT_ISSUER: needs one of":                {"CAIRN_JWT_ISSUER": "a"},
		"CAIRN_API_KEYS: entry 1 must have the form":    {"CAIRN_API_KEYS": secret},
		"CAIRN_API_KEYS: the key of entry 2 must have":  {"CAIRN_API_KEYS": "a:" + secret + ",b:hunter2"},
		"CAIRN_ADMIN_API_KEYS: the key of entry 1 is":   {"CAIRN_API_KEYS": "a:" + secret, "CAIRN_ADMIN_API_KEYS": "b:" + secret},
		"CAIRN_AUTH: is none, but keys":                 {"CAIRN_AUTH": "none", "CAIRN_JWT_SECRET": secret},
		"CAIRN_AUTH: must be none, or unset":            {"CAIRN_AUTH": "jwt"},
		"CAIRN_STORE_SHARED_READ_ONLY: applies only":    {"CAIRN_STORE_SHARED_READ_ONLY": "docs"},
		"CAIRN_STORE_SHARED: must be a list of namespa": {"CAIRN_STORE_SHARED": "~ada", "CAIRN_JWT_SECRET": secret},
	} {
		_, err := settingsOf(env)
		mentions(t, err, want)
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error says too much: %v", err)
		}
	}
}

func TestSharedNamespacesNeedSomeAuth(t *testing.T) {
	const shared = oneGraph + `, "env": {"CAIRN_STORE_SHARED": "docs"}`
	_, err := mustLoad(t, shared, "").Settings()
	mentions(t, err, "CAIRN_STORE_SHARED: applies only to built-in auth or auth.path")
	settings, err := mustLoad(t, shared+`, "auth": {"path": "./agent.py:auth"}`, "").Settings()
	same(t, err, nil)
	same(t, settings.Auth.Shared, [][]string{{"docs"}})
}

func TestHeaderRules(t *testing.T) {
	rules := mustLoad(t, oneGraph+`, "http": {"configurable_headers": {"include": ["X-*", "a*b*c", "x-tenant-id"], "excludes": ["*-secret"]}}`, "").Routes.Headers
	for name, want := range map[string]bool{
		"x-org": true, "abc": true, "a-b-b-c": true, "x-tenant-id": true,
		"y-x-org": false, "acb": false, "x-org-secret": false, "x-api-key": false, "x-service-key": false,
	} {
		if rules.Selects(name) != want {
			t.Errorf("%s: selected = %v", name, !want)
		}
	}
}

func TestMountPrefixFromTheEnvironment(t *testing.T) {
	t.Setenv("MOUNT_PREFIX", "/from/env/")
	same(t, mustLoad(t, oneGraph+`, "http": {}`, "").Routes.MountPrefix, "/from/env")
	same(t, mustLoad(t, oneGraph+`, "http": {"mount_prefix": "/"}`, "").Routes.MountPrefix, "")
}
