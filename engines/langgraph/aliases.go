package langgraph

import (
	"encoding/json"
	"fmt"
	"regexp"
	"sync"
)

// aliases has the renamed nodes that a worker runs under their old names during one call, so that their tasks keep their ids.
// Clients are shown the new names.
type aliases struct {
	mu sync.RWMutex
	// names maps the path of an old name, such as "billing|ask", to the new name.
	names map[string]string
}

// notOfPath matches the task ids and the counters in a namespace.
var notOfPath = regexp.MustCompile(`:[^|]*(\|\d+\b)?`)

// add takes a worker's report, in which each old name follows its graph's namespace.
func (a *aliases) add(report json.RawMessage) error {
	var names map[string]string
	if err := json.Unmarshal(report, &names); err != nil {
		return fmt.Errorf("read a worker's %s: %w", opAliases, err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.names == nil {
		a.names = map[string]string{}
	}
	for old, name := range names {
		a.names[notOfPath.ReplaceAllString(old, "")] = name
	}
	return nil
}
