// Package python embeds the source of the Python worker, and says how to start it.
package python

import (
	"embed"
	"path"
	"strings"
	"sync"

	"github.com/cairn-server/cairn/internal/jsonx"
)

const workerPackage = "cairn_worker"

//go:embed cairn_worker/*.py
var files embed.FS

// sources maps module names to their source.
var sources = sync.OnceValue(func() map[string]string {
	entries, _ := files.ReadDir(workerPackage)
	found := map[string]string{}
	for _, entry := range entries {
		text, _ := files.ReadFile(path.Join(workerPackage, entry.Name()))
		module := workerPackage + "." + strings.TrimSuffix(entry.Name(), ".py")
		found[strings.TrimSuffix(module, ".__init__")] = string(text)
	}
	return found
})

// Args are the interpreter's arguments that start the bootstrap module. -P keeps the project's
// files from shadowing the standard library until the worker has imported it.
func Args() []string {
	return []string{"-u", "-P", "-c", sources()[workerPackage+".bootstrap"], "cairn-worker"}
}

// Preamble is the line that the bootstrap module reads before any frame.
func Preamble() []byte {
	return append(jsonx.Encode(sources()), '\n')
}
