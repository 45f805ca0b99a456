package workers

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/store/cache"
)

// Any worker may send these at any time, since graphs, auth handlers and custom routes all use the cache.
const (
	opCacheGet Op = "cache_get"
	opCacheSet Op = "cache_set"
)

type cacheArgs struct {
	Key        string     `json:"key"`
	TTLSeconds float64    `json:"ttl"`
	Replaces   *time.Time `json:"replaces"`
}

// cacheHit goes with the value, which is the answer's blob.
type cacheHit struct {
	StoredAt   time.Time `json:"stored_at"`
	AgeSeconds float64   `json:"age"`
}

// withCache returns serve with the program's cache in front of it.
func (p Program) withCache(ctx context.Context, serve func(Request)) func(Request) {
	return func(request Request) {
		if request.Op != opCacheGet && request.Op != opCacheSet {
			serve(request)
			return
		}
		go func() {
			if err := panics.Catch("serve the cache", func() error { return p.serveCache(ctx, request) }); err != nil {
				request.Fail(err)
			}
		}()
	}
}

func (p Program) serveCache(ctx context.Context, request Request) error {
	if p.Cache == nil || p.Cache() == nil {
		return errors.New("the cache cannot be used while the project is being imported")
	}
	var args cacheArgs
	if err := json.Unmarshal(request.Args, &args); err != nil {
		return err
	}
	if request.Op == opCacheSet {
		ttl := time.Duration(min(args.TTLSeconds, cache.MaxTTL.Seconds()) * float64(time.Second))
		err := p.Cache().Set(ctx, args.Key, request.Blobs[0], ttl, args.Replaces)
		if err == nil {
			request.Answer(nil, nil)
		}
		return err
	}
	switch entry, err := p.Cache().Get(ctx, args.Key); {
	case err != nil:
		return err
	case entry == nil:
		request.Answer(nil, nil)
	default:
		request.Answer(cacheHit{entry.StoredAt, entry.Age.Seconds()}, [][]byte{entry.Value})
	}
	return nil
}
