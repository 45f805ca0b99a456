// Package js holds the Node worker's source, and compiles TypeScript for it: its own and the project's.
package js

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/cairn-server/cairn/internal/jsonx"
)

//go:embed src/*.ts
var sources embed.FS

// oldestNode is what compiled code must run on.
var oldestNode = []api.Engine{{Name: api.EngineNode, Version: "20.6"}}

// LoaderURL holds the module that the worker starts from.
func LoaderURL() string {
	code, _ := compileOwn("loader.ts")
	return "data:text/javascript;base64," + base64.StdEncoding.EncodeToString([]byte(code))
}

func compileOwn(name string) (string, error) {
	source, err := sources.ReadFile("src/" + name)
	if err != nil {
		return "", err
	}
	result := api.Transform(string(source), api.TransformOptions{Loader: api.LoaderTS, Sourcefile: name, Engines: oldestNode})
	return string(result.Code), errorOf(result.Errors)
}

// Compiler answers one worker's loader. A message is JSON, after its length in four big-endian bytes.
type Compiler struct {
	dir string

	mu sync.Mutex
	// digests has each of the project's files that the worker has imported.
	digests map[string][sha256.Size]byte
}

// NewCompiler returns a compiler for the project in dir.
func NewCompiler(dir string) *Compiler {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved // as Node names the files
	}
	return &Compiler{dir: dir, digests: map[string][sha256.Size]byte{}}
}

type question struct {
	Op        string `json:"op"`
	File      string `json:"file"`
	Specifier string `json:"specifier"`
	// URL and Resolved are the URL and the path of the file that Node has found for Specifier.
	URL      string `json:"url"`
	Resolved string `json:"resolved"`
}

// Serve answers until the worker is gone.
func (c *Compiler) Serve(conn io.ReadWriteCloser) {
	defer func() { _ = conn.Close() }()
	for {
		var size uint32
		var asked question
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		if raw, err := io.ReadAll(io.LimitReader(conn, int64(size))); err != nil || json.Unmarshal(raw, &asked) != nil {
			return
		}
		text, err := c.answer(asked)
		reply := jsonx.Encode(map[string]string{"text": text})
		if err != nil {
			reply = jsonx.Encode(map[string]string{"error": err.Error()})
		}
		if _, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(reply))), reply...)); err != nil {
			return
		}
	}
}

func (c *Compiler) answer(asked question) (string, error) {
	switch asked.Op {
	case "own":
		return compileOwn(asked.File)
	case "resolve":
		return c.resolve(asked.Specifier, asked.File), nil
	case "adapter":
		return c.adapter(asked)
	case "note":
		return "", c.note(asked.File)
	case "compile":
		if err := c.note(asked.File); err != nil {
			return "", err
		}
		return c.compile(asked.File)
	default:
		return "", fmt.Errorf("a worker's loader asked for %q, which is unknown", asked.Op)
	}
}

func (c *Compiler) note(file string) error {
	source, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	// Relative, so that replicas agree wherever their copies are.
	name, _ := filepath.Rel(c.dir, file)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.digests[name] = sha256.Sum256(source)
	return nil
}

// Fingerprint changes with facts, and with the project's files that were imported so far.
func (c *Compiler) Fingerprint(facts string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := []byte(facts)
	for _, name := range slices.Sorted(maps.Keys(c.digests)) {
		all = fmt.Appendf(all, "\x00%s%x", name, c.digests[name])
	}
	digest := sha256.Sum256(all)
	return hex.EncodeToString(digest[:8])
}

// compile turns one file into JavaScript, as its tsconfig.json says, and leaves its imports as they are.
func (c *Compiler) compile(file string) (string, error) {
	options := api.BuildOptions{
		EntryPoints: []string{file}, AbsWorkingDir: c.dir, Outdir: filepath.Dir(file), Format: api.FormatCommonJS,
		Platform: api.PlatformNode, Engines: oldestNode, Sourcemap: api.SourceMapInline, SourcesContent: api.SourcesContentExclude,
		// Node 20.10 and later take them, and esbuild would drop them for 20.6.
		Supported: map[string]bool{"import-attributes": true},
	}
	if filepath.Ext(file) != ".cts" {
		// Much TypeScript was written to become CommonJS. These apply only where the file has no such name of its own.
		options.Format = api.FormatESModule
		options.Define = map[string]string{
			"__filename": string(jsonx.Encode(file)), "__dirname": string(jsonx.Encode(filepath.Dir(file))), "require": "__cairnRequire",
		}
		options.Banner = map[string]string{"js": `import { createRequire as __cairnCreate } from "node:module"; const __cairnRequire = __cairnCreate(import.meta.url);`}
	}
	result := api.Build(options)
	if err := errorOf(result.Errors); err != nil {
		return "", err
	}
	return string(result.OutputFiles[0].Contents), nil
}

// resolve finds what TypeScript would and Node does not: a path without its extension, a folder, an alias. It returns "" for none.
func (c *Compiler) resolve(specifier, importer string) (found string) {
	finder := api.Plugin{Name: "find", Setup: func(build api.PluginBuild) {
		build.OnStart(func() (api.OnStartResult, error) {
			result := build.Resolve(specifier, api.ResolveOptions{Importer: importer, ResolveDir: filepath.Dir(importer), Kind: api.ResolveJSImportStatement})
			if len(result.Errors) == 0 && !result.External && result.Namespace == "file" {
				found = result.Path
			}
			return api.OnStartResult{}, nil
		})
	}}
	api.Build(api.BuildOptions{
		AbsWorkingDir: c.dir, Bundle: true, Platform: api.PlatformNode, Conditions: []string{}, Plugins: []api.Plugin{finder},
		ResolveExtensions: []string{".ts", ".tsx", ".mts", ".js", ".mjs", ".cts", ".cjs", ".json"},
	})
	return found
}

func errorOf(messages []api.Message) error {
	if len(messages) == 0 {
		return nil
	}
	return errors.New(strings.TrimSpace(strings.Join(api.FormatMessages(messages, api.FormatMessagesOptions{Kind: api.ErrorMessage}), "")))
}
