package openapi

import (
	"strings"
	"testing"
)

func TestBadSecurityIsRefused(t *testing.T) {
	for given, want := range map[string]string{
		`[]`:                          "a JSON array is out of place",
		`{"security": {"sso": []}}`:   "a JSON object is out of place",
		`{"schemes": {}}`:             `unknown field "schemes"`,
		`{"security": [{"sso": []}]}`: `"sso" is required, but is not in securitySchemes`,
		`{"securitySchemes": {"sso": {}}, "paths": {"/ok": {"GET": [{"key": []}]}}}`: `"key" is required`,
	} {
		if _, err := ParseSecurity([]byte(given)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", given, err, want)
		}
	}
}
