package api

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/cairn-server/cairn/internal/jsonx"
)

var capital = regexp.MustCompile(`[A-Z]`)

// withSnakeCase gives the members of a list's objects their usual names too. The JS SDK's
// createBatch leaves options in camel case, and interruptBefore must not be dropped in silence.
func withSnakeCase(list json.RawMessage) json.RawMessage {
	var items []json.RawMessage
	if json.Unmarshal(list, &items) != nil {
		return list
	}
	for i, item := range items {
		if members := jsonx.AsObject(item); members != nil {
			renamed := jsonx.Object{}
			for name, value := range members {
				renamed[strings.ToLower(capital.ReplaceAllString(name, "_$0"))] = value
			}
			items[i] = jsonx.Merge(renamed, members).JSON()
		}
	}
	return jsonx.Array(items)
}
