package workers

import (
	"embed"
	"path"
	"strings"
	"sync"

	"github.com/cairn-server/cairn/internal/jsonx"
)

const pythonPackage = "cairn_worker"

//go:embed python/cairn_worker/*.py
var pythonFiles embed.FS

// pythonSources maps module names to their source.
var pythonSources = sync.OnceValue(func() map[string]string {
	folder := path.Join("python", pythonPackage)
	entries, _ := pythonFiles.ReadDir(folder)
	sources := map[string]string{}
	for _, entry := range entries {
		text, _ := pythonFiles.ReadFile(path.Join(folder, entry.Name()))
		module := pythonPackage + "." + strings.TrimSuffix(entry.Name(), ".py")
		sources[strings.TrimSuffix(module, ".__init__")] = string(text)
	}
	return sources
})

// pythonArgs starts the bootstrap module. -P keeps the project's files from
// shadowing the standard library until the worker has imported it.
func pythonArgs() []string {
	return []string{"-u", "-P", "-c", pythonSources()[pythonPackage+".bootstrap"], "cairn-worker"}
}

// pythonPreamble is the line that the bootstrap module reads before any frame.
func pythonPreamble() []byte {
	return append(jsonx.Encode(pythonSources()), '\n')
}
