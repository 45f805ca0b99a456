package config

import "testing"

func TestListedKeysTakeEffectOrAreRefused(t *testing.T) {
	const key = "LANGGRAPH_AES_KEY=0123456789abcdef\n"
	for _, tc := range []struct{ members, env, want string }{
		{"", "LANGGRAPH_AES_JSON_KEYS=ssn", "it needs LANGGRAPH_AES_KEY"},
		{"", key + "LANGGRAPH_AES_JSON_KEYS=ssn, langgraph_version", `"langgraph_version" is a key that the server itself searches by`},
		{"", key + "LANGGRAPH_AES_JSON_KEYS=owner\nCAIRN_JWT_SECRET=0123456789abcdef0123456789abcdef", `"owner" is a key`},
		{`, "encryption": {"path": "./agent.py:cipher"}`, "LANGGRAPH_AES_JSON_KEYS=ssn", "it needs LANGGRAPH_AES_KEY"},
	} {
		_, err := mustLoad(t, oneGraph+`, "env": ".env"`+tc.members, tc.env).Settings()
		mentions(t, err, ".env: LANGGRAPH_AES_JSON_KEYS: ", tc.want)
	}
}
