// Package keyring encrypts what Cairn stores, as docs/encryption.md specifies.
package keyring

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cairn-server/cairn/internal/fault"
)

const (
	idSize   = 8
	saltSize = 12
	// overhead also has GCM's nonce and tag.
	overhead = idSize + saltSize + 12 + 16
)

// ErrMissingKey means that data may well be intact, but that its key was not given.
var ErrMissingKey = errors.New("an encryption key is missing or wrong")

// ErrAltered means that a message is not what its key encrypted.
var ErrAltered = errors.New("its encrypted content was altered")

// Key is one AES key.
type Key struct {
	id     [idSize]byte
	secret []byte
}

// ParseKey takes 16, 24 or 32 bytes, as they are or after "base64:". The error never shows them.
func ParseKey(text string) (*Key, error) {
	usable := func(size int) bool { return size == 16 || size == 24 || size == 32 }
	raw := []byte(text)
	if encoded, found := strings.CutPrefix(text, "base64:"); found && !usable(len(text)) {
		var err error
		if raw, err = base64.StdEncoding.DecodeString(encoded); err != nil {
			return nil, errors.New(`what follows "base64:" is not base64`)
		}
	}
	if !usable(len(raw)) {
		return nil, fmt.Errorf("a key must have 16, 24 or 32 bytes, not %d; `openssl rand -base64 24` makes one", len(raw))
	}
	return newKey(raw), nil
}

func newKey(raw []byte) *Key {
	key := &Key{secret: must(hkdf.Extract(sha256.New, raw, nil))}
	key.id = [idSize]byte(key.derive("cairn key id"))
	return key
}

func (k *Key) name() string { return IDOf(k.id[:]) }

// must is for calls that fail only on wrong sizes.
func must[T any](made T, err error) T {
	if err != nil {
		panic(err)
	}
	return made
}

func (k *Key) derive(info string) []byte { return must(hkdf.Expand(sha256.New, k.secret, info, 32)) }

// cipher derives a separate key for each salt, because one key with random nonces is
// safe for only 2^32 messages.
func (k *Key) cipher(salt []byte) cipher.AEAD {
	return must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(k.derive("cairn message " + string(salt))))))
}

// Keyring has the key that encrypts, if any, and all that decrypt. A nil Keyring has none.
// To store something, use the keyring that For returns.
type Keyring struct {
	current  *Key
	byID     map[string]*Key
	readOnly bool

	// jsonKeys name the members of documents that current encrypts.
	jsonKeys []string
	ownerKey string

	// custom is nil without encryption.path.
	custom *custom
	// opened is set by For. It has a func() (*Key, error) for each data key that was asked for.
	opened *sync.Map
}

func (r *Keyring) clone() *Keyring {
	if r == nil {
		return &Keyring{}
	}
	return new(*r)
}

// New returns a keyring that encrypts with current, unless that is nil.
func New(current *Key, readOnly ...*Key) *Keyring {
	ring := &Keyring{current: current, byID: map[string]*Key{}}
	for _, key := range append([]*Key{current}, readOnly...) {
		if key != nil {
			ring.byID[key.name()] = key
		}
	}
	return ring
}

// ReadOnly returns a keyring that decrypts with the same keys, and does not encrypt.
func (r *Keyring) ReadOnly() *Keyring {
	if r == nil {
		return nil
	}
	return &Keyring{byID: r.byID, custom: r.custom, readOnly: true}
}

// Encrypts reports whether there is a key for Encrypt.
func (r *Keyring) Encrypts() bool { return r != nil && r.current != nil }

// CurrentID names the key that encrypts, or is "".
func (r *Keyring) CurrentID() string {
	if !r.Encrypts() {
		return ""
	}
	return r.current.name()
}

// IDs names every key, and has HandlersID in place of the data keys. It is never nil.
func (r *Keyring) IDs() []string {
	ids := []string{}
	if r != nil {
		ids = append(ids, slices.Sorted(maps.Keys(r.byID))...)
	}
	if r.HasHandlers() {
		ids = append(ids, HandlersID)
	}
	return ids
}

// WritingIDs are those of IDs that new data may go under.
func (r *Keyring) WritingIDs() (ids []string) {
	if r.Encrypts() && !r.Has(EncryptBlob) {
		ids = append(ids, r.CurrentID())
	}
	if r.HandlersEncrypt() && !r.readOnly {
		ids = append(ids, HandlersID)
	}
	return ids
}

// IDOf names the key that a message was encrypted with.
func IDOf(message []byte) string { return hex.EncodeToString(message[:min(len(message), idSize)]) }

// Encrypt appends the encrypted message to out. binding is additional authenticated data: it is not
// stored, and Decrypt needs the same.
func (r *Keyring) Encrypt(out, plain, binding []byte) []byte {
	salt := make([]byte, saltSize)
	_, _ = rand.Read(salt) // it never fails
	out = append(append(slices.Grow(out, len(plain)+overhead), r.current.id[:]...), salt...)
	return r.current.cipher(salt).Seal(out, nil, plain, binding)
}

// Decrypt fails with ErrMissingKey or ErrAltered.
func (r *Keyring) Decrypt(message, binding []byte) ([]byte, error) {
	if len(message) < overhead {
		return nil, ErrAltered
	}
	id := IDOf(message)
	key, err := r.find(id)
	if key == nil {
		return nil, cmp.Or(err, r.Missing(id))
	}
	plain, err := key.cipher(message[idSize:idSize+saltSize]).Open(nil, nil, message[idSize+saltSize:], binding)
	if err != nil {
		return nil, ErrAltered
	}
	return plain, nil
}

// Missing is the error for data under keys that the ring lacks. Another replica may have them.
func (r *Keyring) Missing(ids ...string) error {
	if slices.Contains(ids, HandlersID) {
		return fault.New(fault.Unavailable, "%w: data is encrypted with the project's handlers, and langgraph.json has no %s", ErrMissingKey, HandlersID)
	}
	given := "neither LANGGRAPH_AES_KEY nor CAIRN_AES_READ_KEYS is set"
	if have := slices.DeleteFunc(r.IDs(), func(id string) bool { return id == HandlersID }); len(have) > 0 {
		given = "LANGGRAPH_AES_KEY and CAIRN_AES_READ_KEYS have only " + strings.Join(have, ", ")
	}
	return fault.New(fault.Unavailable, "%w: data is encrypted with key %s, and %s", ErrMissingKey, strings.Join(ids, ", "), given)
}
