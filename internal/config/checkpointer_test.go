package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestChoiceOfBackend(t *testing.T) {
	const uri = `"MONGODB_URI": "mongodb://host/agent"`
	for _, tc := range []struct{ checkpointer, env, want string }{
		{``, uri, "postgres"},
		{`"backend": "mongo"`, uri, "mongo"},
		{`"backend": "mongo", "uri": "mongodb+srv://host/agent"`, ``, "mongo"},
		{``, uri + `, "LS_DEFAULT_CHECKPOINTER_BACKEND": "mongo"`, "mongo"},
		{``, uri + `, "LS_CHECKPOINTER_BACKEND": "mongo"`, "mongo"},
		{`"backend": "default"`, `"LS_DEFAULT_CHECKPOINTER_BACKEND": "mongo"`, "postgres"},
		{`"path": "./code.py:saver"`, `"LS_DEFAULT_CHECKPOINTER_BACKEND": "mongo"`, "custom"},

		{`"backend": "redis"`, ``, "checkpointer.backend: must be one of"},
		{``, `"LS_DEFAULT_CHECKPOINTER_BACKEND": "redis"`, "LS_DEFAULT_CHECKPOINTER_BACKEND: must be one of"},
		{`"backend": "mongo"`, `"LS_MONGODB_URI": "http://user:hunter2@host", ` + uri, "begins with mongodb://"},
		{`"backend": "custom"`, ``, "checkpointer.path: the backend custom needs it"},
		{`"backend": "mongo", "path": "./code.py:saver"`, uri, "checkpointer.path: cannot be used"},
		{`"uri": "mongodb://host/agent"`, ``, "checkpointer.uri: needs the backend mongo"},
		{`"path": "./code.ts:saver"`, ``, "all Python"},
	} {
		for _, name := range []string{"LS_DEFAULT_CHECKPOINTER_BACKEND", "LS_CHECKPOINTER_BACKEND", "LS_MONGODB_URI", "MONGODB_URI"} {
			t.Setenv(name, "")
		}
		dir := t.TempDir()
		text := `{"graphs": {"a": "./code.py:graph"}, "checkpointer": {` + tc.checkpointer + `}, "env": {` + tc.env + `}}`
		for name, content := range map[string]string{"langgraph.json": text, "code.py": "", "code.ts": ""} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		project, err := Load(dir)
		if err == nil && project.Checkpointer.Backend != tc.want {
			t.Errorf("%s: backend = %s, want %s", text, project.Checkpointer.Backend, tc.want)
		}
		if err != nil && (!strings.Contains(tc.want, " ") || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s: error = %v, want %s", text, err, tc.want)
		}
	}
}
