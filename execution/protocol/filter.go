package protocol

import (
	"fmt"
	"slices"
	"strings"
)

var channels = []string{"values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "tasks", "custom"}

// Filter says which events a subscription wants.
type Filter struct {
	Channels []string `json:"channels" validate:"required" minItems:"1" maxItems:"1000"`
	// Namespaces are prefixes. None means all.
	Namespaces [][]string `json:"namespaces" maxItems:"1000"`
	// Depth caps the levels below a prefix.
	Depth *int `json:"depth" minimum:"0"`
	// Since leaves out the events up to that seq.
	Since int64 `json:"since" minimum:"0" maximum:"9007199254740991"`
}

// Check implements decode.Checker.
func (f *Filter) Check() error {
	for i, channel := range f.Channels {
		if name, named := strings.CutPrefix(channel, "custom:"); !slices.Contains(channels, channel) && (!named || name == "") {
			return fmt.Errorf("channels[%d]: expected one of %s or custom:<name>, got %.60q", i, strings.Join(channels, ", "), channel)
		}
	}
	return nil
}

// Admits reports whether the subscription wants the event. Every subscription gets a gap.
func (f *Filter) Admits(e Event) bool {
	if e.Method == methodGap {
		return true
	}
	channel, _, _ := strings.Cut(e.Method, ".")
	wanted := slices.Contains(f.Channels, channel) || e.name != "" && slices.Contains(f.Channels, "custom:"+e.name)
	return wanted && e.Seq > f.Since && (len(f.Namespaces) == 0 || slices.ContainsFunc(f.Namespaces, func(prefix []string) bool {
		return isWithin(e.namespace, prefix) && (f.Depth == nil || len(e.namespace)-len(prefix) <= *f.Depth)
	}))
}

// isWithin reports whether a namespace is at or below a prefix. A segment without a task's id matches that node in any task.
func isWithin(namespace, prefix []string) bool {
	return len(namespace) >= len(prefix) && slices.EqualFunc(namespace[:len(prefix)], prefix, func(segment, wanted string) bool {
		return segment == wanted || nodeOf(segment) == wanted
	})
}
