package engines

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// Command resumes or steers a graph.
type Command struct {
	Update json.RawMessage `json:"update,omitempty"`
	// Resume answers an interrupt, or several by their ids.
	Resume json.RawMessage `json:"resume,omitempty"`
	// Goto is a node, a {"node", "input"} to send, or a list of those.
	Goto json.RawMessage `json:"goto,omitempty"`
}

// IsEmpty reports whether the command asks for nothing.
func (c *Command) IsEmpty() bool { return c.Update == nil && c.Resume == nil && c.Goto == nil }

// Check implements decode.Checker. It also drops members that ask for nothing.
func (c *Command) Check() error {
	if jsonx.IsNull(c.Resume) {
		c.Resume = nil
	}
	for _, member := range []*json.RawMessage{&c.Update, &c.Goto} {
		if jsonx.IsNull(*member) || slices.Contains([]string{"[]", "{}"}, string(*member)) {
			*member = nil
		}
	}
	var pairs [][]json.RawMessage
	if c.Update != nil && c.Update[0] != '{' && (json.Unmarshal(c.Update, &pairs) != nil ||
		slices.ContainsFunc(pairs, func(pair []json.RawMessage) bool { return len(pair) != 2 || pair[0][0] != '"' })) {
		return errors.New("update: expected an object, or a list of [key, value] pairs")
	}
	var targets []json.RawMessage
	if c.Goto != nil && json.Unmarshal(c.Goto, &targets) != nil {
		targets = []json.RawMessage{c.Goto}
	}
	for _, target := range targets {
		if target[0] != '"' && jsonx.AsObject(target).Text("node") == "" {
			return fmt.Errorf(`goto: expected a node's name, {"node", "input"} or a list of these, got %.60s`, target)
		}
	}
	return nil
}

// AnsweredIDs returns the interrupts that a resume map names. It is empty for any other resume value.
func (c *Command) AnsweredIDs() []string {
	if c == nil {
		return nil
	}
	ids := slices.Sorted(maps.Keys(jsonx.AsObject(c.Resume)))
	if slices.ContainsFunc(ids, func(id string) bool { return !IsInterruptID(id) }) {
		return nil
	}
	return ids
}

// IsInterruptID reports whether text has the form of an interrupt's id.
func IsInterruptID(text string) bool { return interruptID.MatchString(text) }

var interruptID = regexp.MustCompile(`^[0-9a-f]{32}$`)
