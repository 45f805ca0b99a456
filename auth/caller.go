// Package auth says who the caller is and what they may see.
package auth

import (
	"encoding/json"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// Caller is whom a request acts for. The zero Caller sees everything.
type Caller struct {
	Identity string
	// Runs are judged by their thread.
	Assistants, Threads, Crons Filter
}

// Filter admits a resource whose metadata contains any one of its objects. Nil admits all.
type Filter []json.RawMessage

// Arg is the filter as the parameter of the condition
// ($n::jsonb[] IS NULL OR metadata_index @> ANY($n)).
func (f Filter) Arg() []string {
	if f == nil {
		return nil
	}
	objects := make([]string, len(f))
	for i, object := range f {
		objects[i] = string(jsonx.ForIndex(object))
	}
	return objects
}
