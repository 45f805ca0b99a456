package keyring

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cairn-server/cairn/internal/fault"
)

// HandlersID stands among the ids of keys for all that needs the project's handlers.
const HandlersID = "encryption.path"

// Handler names one of the functions of the project's Encryption object, as its decorator does.
type Handler string

// The handlers.
const (
	EncryptBlob   Handler = "encrypt.blob"
	DecryptBlob   Handler = "decrypt.blob"
	EncryptJSON   Handler = "encrypt.json"
	DecryptJSON   Handler = "decrypt.json"
	DeriveContext Handler = "context"
)

// Handlers runs the project's Encryption object.
type Handlers interface {
	Has(Handler) bool
	Call(context.Context, Call) (Result, error)
}

// Call is what a handler is given.
type Call struct {
	Handler Handler         `json:"handler"`
	Model   Model           `json:"model,omitempty"`
	Field   string          `json:"field,omitempty"`
	Context json.RawMessage `json:"context"`
	// Data is a blob, a JSON object or, for DeriveContext, the user.
	Data []byte `json:"-"`
	// OnlyInside names members of Data that a JSON handler is not given, although it is given the objects inside them.
	OnlyInside []string `json:"only_inside,omitempty"`
}

// Result is what a handler returned. For the JSON handlers, both fields have only the members that differ from the call's.
type Result struct {
	Data []byte
	// Replacement, if not nil, is to be stored in place of what was decrypted.
	Replacement []byte
}

// ErrHandler means that the project's handlers have failed. It is an ErrMissingKey, because the data may well be intact.
var ErrHandler error = handlerError{}

type handlerError struct{}

func (handlerError) Error() string { return HandlersID }

func (handlerError) Unwrap() error { return ErrMissingKey }

// HandlerFailed returns an ErrHandler that clients are shown.
func HandlerFailed(handler Handler, format string, args ...any) error {
	return fault.New(fault.Unavailable, "%w: the %s handler %s", ErrHandler, handler, fmt.Sprintf(format, args...))
}

// custom is what all the keyrings of a project with encryption.path share.
type custom struct {
	handlers Handlers
	table    KeyTable
	// reading has data keys by their ids, and writing by their contexts.
	reading, writing keyCache
}

// WithHandlers returns the keyring of a project that has encryption.path. It keeps an unwrapped
// data key for cacheFor, and works once it has been given UseHandlers and UseTable.
func (r *Keyring) WithHandlers(cacheFor time.Duration) *Keyring {
	ring := r.clone()
	ring.custom = &custom{reading: keyCache{lifetime: cacheFor}, writing: keyCache{lifetime: cacheFor}}
	return ring
}

// HasHandlers reports whether the project has encryption.path.
func (r *Keyring) HasHandlers() bool { return r != nil && r.custom != nil }

// UseHandlers must be called before the keyring is used. It does nothing without WithHandlers.
func (r *Keyring) UseHandlers(handlers Handlers) {
	if r.HasHandlers() {
		r.custom.handlers = handlers
	}
}

// UseTable must be called before the keyring is used. It does nothing without WithHandlers.
func (r *Keyring) UseTable(table KeyTable) {
	if r.HasHandlers() {
		r.custom.table = table
	}
}

// Has reports whether the project has that handler.
func (r *Keyring) Has(handler Handler) bool {
	return r.HasHandlers() && r.custom.handlers != nil && r.custom.handlers.Has(handler)
}

// HandlersEncrypt reports whether new data goes through the handlers. A project that is leaving them keeps only those that decrypt.
func (r *Keyring) HandlersEncrypt() bool { return r.Has(EncryptBlob) || r.Has(EncryptJSON) }

// CheckHandlers refuses listed JSON keys beside handlers that encrypt. Beside those that only decrypt,
// the keys let a project leave its handlers without storing in the clear what they covered.
func (r *Keyring) CheckHandlers() error {
	if r.HandlersEncrypt() && len(r.jsonKeys) > 0 {
		return errors.New("LANGGRAPH_AES_JSON_KEYS: it cannot be combined with the encrypt handlers of encryption.path; remove it, and keep LANGGRAPH_AES_KEY to read what it encrypted")
	}
	return nil
}

func (c *custom) call(ctx context.Context, call Call) (Result, error) {
	if c.handlers == nil || !c.handlers.Has(call.Handler) {
		return Result{}, HandlerFailed(call.Handler, "is missing, and stored data needs it")
	}
	return c.handlers.Call(ctx, call)
}

// Derive returns the context of a user's request: what the context handler makes of the given one.
func (r *Keyring) Derive(ctx context.Context, user json.RawMessage, given Context) (Context, error) {
	if !r.Has(DeriveContext) {
		return given, nil
	}
	result, err := r.custom.call(ctx, Call{Handler: DeriveContext, Context: given.JSON(), Data: user})
	if err != nil {
		return "", err
	}
	derived, err := ParseContext(result.Data)
	if err != nil {
		return "", HandlerFailed(DeriveContext, "returned what cannot be stored: %v", err)
	}
	return derived, nil
}
