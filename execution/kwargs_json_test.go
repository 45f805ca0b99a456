package execution

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestErasingCredentialsKeepsWhatANewerVersionStored(t *testing.T) {
	var kwargs Kwargs
	if err := json.Unmarshal([]byte(`{"input": [1], "priority": 7, "actor": {"headers": {"x-token": "secret"}}}`), &kwargs); err != nil {
		t.Fatal(err)
	}
	got := string(kwargs.WithoutCredentials())
	if !strings.Contains(got, `"priority":7`) || !strings.Contains(got, `"input":[1]`) || strings.Contains(got, "secret") {
		t.Errorf("stored %s, want the input and the priority, and no header", got)
	}
}
