package keyring

import (
	"bytes"
	"errors"
	"strings"
	"testing"
)

func key(t *testing.T, text string) *Key {
	t.Helper()
	parsed, err := ParseKey(text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestParseKey(t *testing.T) {
	if raw, encoded := key(t, "sixteen test key"), key(t, "base64:c2l4dGVlbiB0ZXN0IGtleQ=="); raw.id != encoded.id {
		t.Error("a key has another id in base64")
	}
	key(t, "base64:is raw if its length fits")
	for _, text := range []string{"hunter2", "base64:hunter2", "base64:aHVudGVyMg==", strings.Repeat("hunter2", 9)} {
		if _, err := ParseKey(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("ParseKey(%q): error = %v, want one that does not show the key", text, err)
		}
	}
}

func TestOnlyTheKeyAndBindingOpenAMessage(t *testing.T) {
	old, fresh := key(t, "sixteen test key"), key(t, "twenty-four of test key.")
	plain, binding := []byte("pay 100"), []byte("here")
	message := New(old).Encrypt(nil, plain, binding)
	if bytes.Contains(message, plain) || bytes.Equal(message, New(old).Encrypt(nil, plain, binding)) {
		t.Error("a message shows its content, or that it has the same as another")
	}
	if got, err := New(fresh, old).ReadOnly().Decrypt(message, binding); err != nil || !bytes.Equal(got, plain) {
		t.Errorf("got %q, %v", got, err)
	}
	for _, ring := range []*Keyring{nil, New(fresh)} {
		if _, err := ring.Decrypt(message, binding); !errors.Is(err, ErrMissingKey) || !strings.Contains(err.Error(), New(old).CurrentID()) {
			t.Errorf("error = %v, want ErrMissingKey with the key's id", err)
		}
	}
	if _, err := New(old).Decrypt(message, []byte("elsewhere")); !errors.Is(err, ErrAltered) {
		t.Errorf("with another binding: error = %v", err)
	}
	for at := idSize; at < len(message); at++ {
		altered := bytes.Clone(message)
		altered[at] ^= 1
		for _, bad := range [][]byte{altered, message[:at]} {
			if _, err := New(old).Decrypt(bad, binding); !errors.Is(err, ErrAltered) {
				t.Errorf("at byte %d: error = %v", at, err)
			}
		}
	}
}
