package keyring

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/cairn-server/cairn/internal/jsonx"
)

const (
	// dataKeyLifetime is how long a data key takes new data. After that the handler wraps a new one, with whatever key it uses by then.
	dataKeyLifetime = 24 * time.Hour
	// failureLifetime keeps the many records of one read from each waiting for a handler that is down.
	failureLifetime = time.Second
	loadTimeout     = time.Minute

	// dataKeyField is the field that the handlers are told, and the member in which a JSON handler gets the key.
	dataKeyField = "data_key"
)

// WrappedKey is a data key as it is stored.
type WrappedKey struct {
	ID      string
	Context Context
	// Handler is the one that unwraps it.
	Handler Handler
	Wrapped []byte
}

// KeyTable stores data keys. A look-up returns nil if there is no such key.
type KeyTable interface {
	Find(ctx context.Context, id string) (*WrappedKey, error)
	Newest(ctx context.Context, c Context, maxAge time.Duration) (*WrappedKey, error)
	Add(ctx context.Context, key WrappedKey) error
	Rewrap(ctx context.Context, id string, wrapped []byte) error
}

// For returns the keyring for one piece of work under ctx. With handlers, it encrypts with the data
// key of ctx's context. It also never changes its mind on whether a key opens, so a prune cannot
// take a record for unreadable at one step and read it at the next.
func (r *Keyring) For(ctx context.Context) (*Keyring, error) {
	if !r.HasHandlers() {
		return r, nil
	}
	work := cmp.Or(scopeOf(ctx), &scope{})
	if work.chosen.Load() == nil {
		key := r.current
		if r.HandlersEncrypt() && !r.readOnly {
			var err error
			if key, err = r.custom.writing.get(string(work.context), func(ctx context.Context) (*Key, error) { return r.dataKey(ctx, work.context) }); err != nil {
				return nil, err
			}
		}
		work.chosen.CompareAndSwap(nil, &choice{key})
	}
	ring := r.clone()
	ring.current, ring.opened = work.chosen.Load().key, new(sync.Map)
	return ring, nil
}

// find returns nil if no key has that id.
func (r *Keyring) find(id string) (*Key, error) {
	switch {
	case r == nil:
		return nil, nil
	case r.byID[id] != nil || r.custom == nil:
		return r.byID[id], nil
	case id == r.CurrentID():
		return r.current, nil
	}
	open := func() (*Key, error) { return r.custom.open(id) }
	if r.opened == nil {
		return open()
	}
	once, _ := r.opened.LoadOrStore(id, sync.OnceValues(open))
	return once.(func() (*Key, error))()
}

func (c *custom) open(id string) (*Key, error) {
	return c.reading.get(id, func(ctx context.Context) (*Key, error) {
		stored, err := c.table.Find(ctx, id)
		if stored == nil {
			return nil, err
		}
		return c.unwrapStored(ctx, *stored)
	})
}

// dataKey returns a recent key of the context, or makes one. Replicas that race each make their own.
func (r *Keyring) dataKey(ctx context.Context, of Context) (*Key, error) {
	c := r.custom
	stored, err := c.table.Newest(ctx, of, dataKeyLifetime)
	if err != nil {
		return nil, err
	}
	if stored != nil {
		// If the key that wrapped it was revoked, the handler may have another for new data.
		if key, err := c.unwrapStored(ctx, *stored); err == nil {
			return key, nil
		}
	}
	raw := make([]byte, 32)
	_, _ = rand.Read(raw) // it never fails
	fresh, err := c.wrap(ctx, of, raw)
	if errors.Is(err, errLeftPlain) {
		if r.current != nil {
			return r.current, nil
		}
		err = HandlerFailed(EncryptJSON, "leaves %q unencrypted, so nothing would protect state and input: "+
			"encrypt that key, add blob handlers, or set LANGGRAPH_AES_KEY", dataKeyField)
	}
	if err != nil {
		return nil, err
	}
	// Nothing goes under a key that would not open again.
	key, _, err := c.unwrap(ctx, fresh)
	if err != nil {
		return nil, err
	}
	return key, c.table.Add(ctx, fresh)
}

var errLeftPlain = errors.New("the JSON handler does not encrypt a data key")

func (c *custom) wrap(ctx context.Context, of Context, raw []byte) (WrappedKey, error) {
	key := WrappedKey{ID: newKey(raw).name(), Context: of, Handler: DecryptBlob}
	call := Call{Handler: EncryptBlob, Model: Checkpoint, Field: dataKeyField, Context: of.JSON(), Data: raw}
	if !c.handlers.Has(EncryptBlob) {
		key.Handler, call.Handler, call.Data = DecryptJSON, EncryptJSON, jsonx.Object{dataKeyField: jsonx.Encode(raw)}.JSON()
	}
	result, err := c.call(ctx, call)
	if err == nil && call.Handler == EncryptJSON && len(jsonx.Members(result.Data)) == 0 {
		err = errLeftPlain
	}
	key.Wrapped = result.Data
	return key, err
}

func (c *custom) unwrap(ctx context.Context, stored WrappedKey) (key *Key, replacement []byte, err error) {
	result, err := c.call(ctx, Call{Handler: stored.Handler, Model: Checkpoint, Field: dataKeyField, Context: stored.Context.JSON(), Data: stored.Wrapped})
	if err != nil {
		return nil, nil, err
	}
	raw := result.Data
	if stored.Handler == DecryptJSON {
		raw, _ = base64.StdEncoding.DecodeString(jsonx.Members(raw).Text(dataKeyField))
	}
	if key = newKey(raw); key.name() != stored.ID {
		return nil, nil, HandlerFailed(stored.Handler, "did not give back the data key that was encrypted")
	}
	return key, result.Replacement, nil
}

// unwrapStored also stores the handler's replacement, once it has seen that open. A bad one would lose all the data under the key.
func (c *custom) unwrapStored(ctx context.Context, stored WrappedKey) (*Key, error) {
	key, replacement, err := c.unwrap(ctx, stored)
	if err != nil || replacement == nil {
		return key, err
	}
	stored.Wrapped = replacement
	if _, _, err = c.unwrap(ctx, stored); err == nil {
		err = c.table.Rewrap(ctx, stored.ID, replacement)
	}
	if err != nil {
		slog.Warn("could not store the replacement for a data key", "key", stored.ID, "error", err)
	}
	return key, nil
}

// keyCache keeps the outcome of loading a key for a while. Callers that ask meanwhile share one load.
type keyCache struct {
	lifetime time.Duration

	mu      sync.Mutex
	entries map[string]func() (*Key, error)
}

// get gives load a context of its own, since no one caller may end it for the others.
func (c *keyCache) get(name string, load func(context.Context) (*Key, error)) (*Key, error) {
	c.mu.Lock()
	entry := c.entries[name]
	if entry == nil {
		entry = sync.OnceValues(func() (key *Key, err error) {
			lifetime := min(c.lifetime, failureLifetime)
			defer func() { time.AfterFunc(lifetime, func() { c.forget(name) }) }()
			ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
			defer cancel()
			if key, err = load(ctx); err == nil {
				lifetime = c.lifetime
			}
			return key, err
		})
		if c.entries == nil {
			c.entries = map[string]func() (*Key, error){}
		}
		c.entries[name] = entry
	}
	c.mu.Unlock()
	return entry()
}

func (c *keyCache) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, name)
}
