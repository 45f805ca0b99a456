package keyring

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// maxContextBytes bounds what is stored in the clear beside every row.
const maxContextBytes = 4096

// Context is an encryption context: a JSON object by which the project's handlers choose a key.
// The empty object is "", and is the context of work that has none.
type Context string

// ParseContext takes a JSON object. Its members may come in any order.
func ParseContext(raw []byte) (Context, error) {
	var compact bytes.Buffer
	if !utf8.Valid(raw) || json.Compact(&compact, raw) != nil || compact.Bytes()[0] != '{' {
		return "", errors.New("it is not a JSON object")
	}
	if compact.Len() > maxContextBytes {
		return "", fmt.Errorf("it has %d bytes, and the limit is %d", compact.Len(), maxContextBytes)
	}
	members := jsonx.Members(compact.Bytes())
	if len(members) == 0 {
		return "", nil
	}
	return Context(members.JSON()), nil
}

// JSON returns the object.
func (c Context) JSON() json.RawMessage {
	if c == "" {
		return json.RawMessage("{}")
	}
	return json.RawMessage(c)
}

// scope is one request's or one run's use of a Context.
type scope struct {
	context Context
	// chosen is kept once it is known, so that work which has begun can store its end while the handlers are down.
	chosen atomic.Pointer[choice]
}

// choice is the key that new data goes under. It is nil for none.
type choice struct{ key *Key }

type scopeKey struct{}

func scopeOf(ctx context.Context) *scope {
	found, _ := ctx.Value(scopeKey{}).(*scope)
	return found
}

// WithContext has what is written under ctx encrypted for c. An empty c leaves ctx's own in force.
func WithContext(ctx context.Context, c Context) context.Context {
	if current := scopeOf(ctx); current != nil && (c == "" || c == current.context) {
		return ctx
	}
	return context.WithValue(ctx, scopeKey{}, &scope{context: c})
}

// WithFallback is WithContext if ctx has no context yet. It is for changing data that was stored under c.
func WithFallback(ctx context.Context, c Context) context.Context {
	if ContextOf(ctx) != "" {
		return ctx
	}
	return WithContext(ctx, c)
}

// WithoutDataKey has what is written under ctx stored as if there were no handlers.
// It is only for the server's own report that they have failed.
func (r *Keyring) WithoutDataKey(ctx context.Context) context.Context {
	bare := &scope{}
	bare.chosen.Store(&choice{})
	if r != nil {
		bare.chosen.Store(&choice{r.current})
	}
	return context.WithValue(ctx, scopeKey{}, bare)
}

// ContextOf returns the context that what is written under ctx is encrypted for.
func ContextOf(ctx context.Context) Context {
	if current := scopeOf(ctx); current != nil {
		return current.context
	}
	return ""
}

type filteredKey struct{}

// filtered names a top-level key of a model's documents.
type filtered struct {
	model Model
	key   string
}

// WatchFilters returns a context in which NoteFilter takes effect.
func WatchFilters(ctx context.Context) context.Context {
	return context.WithValue(ctx, filteredKey{}, new(sync.Map))
}

// NoteFilter says that access to a model's rows depends on these keys. A document that is written
// under ctx is refused if one of them would be encrypted, since nobody could reach it afterwards.
func NoteFilter(ctx context.Context, model Model, keys []string) {
	if noted, ok := ctx.Value(filteredKey{}).(*sync.Map); ok {
		for _, key := range keys {
			noted.Store(filtered{model, key}, true)
		}
	}
}

func isFiltered(ctx context.Context, model Model, key string) (found bool) {
	if noted, ok := ctx.Value(filteredKey{}).(*sync.Map); ok {
		_, found = noted.Load(filtered{model, key})
	}
	return found
}
