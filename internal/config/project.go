// Package config reads langgraph.json, its .env and the environment.
package config

import "encoding/json"

// Project is a langgraph.json.
type Project struct {
	// File and Dir are absolute.
	File string
	Dir  string
	// Graphs is in the file's order.
	Graphs []Graph
	// Dependencies is as written. ImportDirs has the local ones, absolute.
	Dependencies []string
	ImportDirs   []string
	// Env is what the key "env" gives, and EnvFile the absolute path of its file, if any.
	Env     map[string]string
	EnvFile string
	Serde   Serde
	// Warnings name what the operator should know but does not stop the server.
	Warnings []string
}

// Graph is one entry of "graphs".
type Graph struct {
	ID          string `json:"id"`
	Description string `json:"-"`
	// Reference is as written. Either File, which is absolute, or Module is set.
	Reference string `json:"reference"`
	File      string `json:"file,omitempty"`
	Module    string `json:"module,omitempty"`
	Attribute string `json:"attribute"`
}

// Serde is "checkpointer.serde". An absent list is nil, which differs from null.
type Serde struct {
	AllowedJSONModules    json.RawMessage `json:"allowed_json_modules,omitempty"`
	AllowedMsgpackModules json.RawMessage `json:"allowed_msgpack_modules,omitempty"`
	PickleFallback        bool            `json:"pickle_fallback"`
}
