// Package web holds the console as `make web` builds it.
package web

import "embed"

// Files has the folder dist, which is committed so that building Cairn needs no Node.js.
//
//go:embed dist
var Files embed.FS
