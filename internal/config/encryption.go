package config

import (
	"errors"
	"fmt"
	"time"

	"github.com/cairn-server/cairn/internal/keyring"
)

func (p *Project) readEncryption(encryption node) {
	encryption.refuseUnknown("path")
	path := encryption.get("path")
	if p.Encryption = p.readCode(path); p.Encryption != nil && p.Encryption.Language() != Python {
		path.fail("must name Python code, since only the Python SDK has an Encryption class")
	}
}

// keyring reads all that says how data is encrypted.
func (v *variables) keyring(auth Auth) *keyring.Keyring {
	const jsonKeys = "LANGGRAPH_AES_JSON_KEYS"
	ring, names, ownerKey := v.keys(), v.list(jsonKeys), ""
	if auth.Builtin() {
		ownerKey = "owner"
	}
	cacheFor := v.seconds("CAIRN_DATA_KEY_CACHE_SECONDS", time.Minute, time.Millisecond, 24*time.Hour)
	var err error
	switch {
	case len(names) > 0 && ring == nil:
		err = errors.New("it needs LANGGRAPH_AES_KEY, which encrypts those keys")
	case v.hasEncryption:
		ring, err = ring.WithHandlers(cacheFor).WithJSONKeys(names, ownerKey)
	case len(names) > 0:
		ring, err = ring.WithJSONKeys(names, ownerKey)
	}
	if err != nil {
		v.mistakes = append(v.mistakes, fmt.Errorf("%s%s: %w", v.origin(jsonKeys), jsonKeys, err))
	}
	return ring
}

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
