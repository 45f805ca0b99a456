package config

import (
	"slices"
	"strings"
)

func readHeaderRules(rules node) HeaderRules {
	for _, member := range rules.unknown("includes", "include", "excludes", "exclude") {
		member.fail("unknown key; the keys are includes and excludes")
	}
	lowered := func(key string) (patterns []string) {
		for _, pattern := range slices.Concat(rules.get(key).texts(), rules.get(key+"s").texts()) {
			patterns = append(patterns, strings.ToLower(pattern))
		}
		return patterns
	}
	return HeaderRules{Includes: lowered("include"), Excludes: lowered("exclude")}
}
