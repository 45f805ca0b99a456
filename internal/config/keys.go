package config

import (
	"fmt"

	"github.com/cairn-server/cairn/internal/keyring"
)

// keys reads the encryption keys. A mistake never shows one.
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
	// Not trimmed: a space is as good a byte of a key as any.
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
