package config

import (
	"fmt"

	"github.com/cairn-server/cairn/internal/keyring"
)

// keys reads the encryption keys. Its error messages never show a key.
func (v *variables) keys() *keyring.Keyring {
	const writing, reading = "LANGGRAPH_AES_KEY", "CAIRN_AES_READ_KEYS"
	parse := func(name, which, text string) *keyring.Key {
		key, err := keyring.ParseKey(text)
		if err != nil {
			v.mistakes = append(v.mistakes, fmt.Errorf("%s%s%s: %w", v.origin(name), name, which, err))
		}
		return key
	}
	var current *keyring.Key
	// The value is not trimmed, because a space may be part of a key.
	if text := v.getenv(writing); text != "" {
		current = parse(writing, "", text)
	}
	var others []*keyring.Key
	for i, text := range v.list(reading) {
		others = append(others, parse(reading, fmt.Sprintf(", key %d", i+1), text))
	}
	if current == nil && others == nil {
		return nil
	}
	return keyring.New(current, others...)
}
