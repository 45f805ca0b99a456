// Package config reads langgraph.json, its .env and the environment.
package config

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Project is a langgraph.json.
type Project struct {
	// File and Dir are absolute. If variables describe the whole project, File says so, for messages.
	File string
	Dir  string
	// Graphs is in the file's order.
	Graphs []Graph
	// Dependencies is as written. ImportDirs has the local ones, absolute.
	Dependencies []string
	ImportDirs   []string
	// Source is nil unless uv manages the project.
	Source *Source
	// PythonVersion is "python_version", or "".
	PythonVersion string
	// PipInstaller is auto, pip or uv. PipConfigFile is absolute, or "".
	PipInstaller, PipConfigFile string
	// Env holds the variables of the key "env". EnvFile is the absolute path of their file, if any.
	Env       map[string]string
	EnvFile   string
	Serde     Serde
	Store     Store
	ThreadTTL ThreadTTL
	// Checkpointer is the rest of "checkpointer".
	Checkpointer Checkpointer
	// Webhooks is the object "webhooks", or nil.
	Webhooks        json.RawMessage
	DisableWebhooks bool
	// CORS is nil without "http.cors".
	CORS   *CORS
	Routes Routes
	App    App
	Auth   CustomAuth
	UI     UI
	// Encryption is "encryption.path", or nil.
	Encryption *Code
	// LoggedHeaders is "http.logging_headers".
	LoggedHeaders HeaderRules
	// Warnings are problems that the operator should know about, but that do not stop the server.
	Warnings []string
}

// Graph is one entry of "graphs".
type Graph struct {
	ID          string `json:"id"`
	Description string `json:"-"`
	// DefaultConfig is the graph's entry in LANGGRAPH_CONFIG, or nil.
	DefaultConfig json.RawMessage `json:"-"`
	// Reference is as written. Either File, which is absolute, or Module is set.
	Reference string `json:"reference"`
	File      string `json:"file,omitempty"`
	Module    string `json:"module,omitempty"`
	Attribute string `json:"attribute"`
	// Upgrades is nil if the graph declares none.
	Upgrades *Upgrades `json:"upgrades"`
}

// Serde is "checkpointer.serde". An absent list is nil, which differs from null.
type Serde struct {
	AllowedJSONModules    json.RawMessage `json:"allowed_json_modules,omitempty"`
	AllowedMsgpackModules json.RawMessage `json:"allowed_msgpack_modules,omitempty"`
	PickleFallback        bool            `json:"pickle_fallback"`
}

// Code refers to an object in the project's code. Its fields mean the same as those of Graph.
type Code struct {
	Reference string `json:"reference"`
	File      string `json:"file,omitempty"`
	Module    string `json:"module,omitempty"`
	Attribute string `json:"attribute"`
}

// Source is "source". Root is absolute, and Package is a member of its workspace, or "".
type Source struct {
	Root    string
	Package string
}

// Store is "store".
type Store struct {
	// Index is nil without semantic search.
	Index *StoreIndex
	TTL   StoreTTL
	// Path is the user's own store, or nil.
	Path *Code
}

// StoreIndex is "store.index".
type StoreIndex struct {
	Dims int
	// Embed is as written. EmbedCode is nil if it has the form provider:model.
	Embed     string
	EmbedCode *Code
	Fields    []string
}

// StoreTTL is "store.ttl". With a Default of 0, items expire only if they ask to.
type StoreTTL struct {
	Default       time.Duration
	RefreshOnRead bool
	SweepInterval time.Duration
}

// ThreadTTL is "checkpointer.ttl". With a Default of 0, threads expire only if they ask to.
type ThreadTTL struct {
	// Strategy is "delete" or "keep_latest".
	Strategy      string
	Default       time.Duration
	SweepInterval time.Duration
	SweepLimit    int
	// KeepLast is 0 unless Strategy is keep_latest.
	KeepLast          int
	RefreshOnActivity bool
}

// CORS is "http.cors". A list that is absent is nil.
type CORS struct {
	AllowOrigins []string
	// AllowOriginRegex is nil if absent. It is anchored, so it matches whole origins.
	AllowOriginRegex *regexp.Regexp
	AllowMethods     []string
	AllowHeaders     []string
	AllowCredentials bool
	ExposeHeaders    []string
	// MaxAge is in seconds.
	MaxAge int
}

// SecretVariables hold the server's own credentials and keys. The databases' URIs are not among them,
// because projects read those on the Agent Server.
var SecretVariables = []string{
	"CAIRN_JWT_SECRET", "CAIRN_API_KEYS", "CAIRN_ADMIN_API_KEYS", "CAIRN_WEBHOOK_SECRET",
	"LANGGRAPH_AES_KEY", "CAIRN_AES_READ_KEYS", "CAIRN_IMPORT_AES_KEY", "CAIRN_IMPORT_API_KEY",
}

// Environ returns the environment for workers and installers: the process's variables, overridden
// by the project's, without SecretVariables.
func (p *Project) Environ() []string {
	environ := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, replaced := p.Env[name]
		return replaced || slices.Contains(SecretVariables, name)
	})
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		if !slices.Contains(SecretVariables, name) {
			environ = append(environ, name+"="+p.Env[name])
		}
	}
	return environ
}

// Getenv reads a variable of the project, or else of the process.
func (p *Project) Getenv(name string) string {
	if value, ok := p.Env[name]; ok {
		return value
	}
	return os.Getenv(name)
}
