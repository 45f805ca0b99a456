// Package store is the long-term memory that threads share: JSON items under
// namespaces, with filters, expiry and semantic search.
//
// The JSON form of Op and Result is what travels to and from workers.
package store

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Store is Cairn's own store or a project's.
type Store interface {
	// Batch returns one result per op. Reads see the store as it was before the batch. Writes take
	// effect together or not at all, and the last write of an item wins.
	Batch(ctx context.Context, ops []Op) ([]Result, error)
}

// Kind says what an Op does.
type Kind string

// The kinds of Op.
const (
	Get            Kind = "get"
	Put            Kind = "put"
	Delete         Kind = "delete"
	Search         Kind = "search"
	ListNamespaces Kind = "list_namespaces"
)

// Op is one operation. Validate refuses the fields that its kind does not use.
type Op struct {
	Kind Kind `json:"op"`

	// Get, put and delete.
	Namespace []string `json:"namespace,omitzero"`
	Key       string   `json:"key,omitzero"`

	// Put. TTL is in minutes; without it the default applies, unless NoExpiry is set.
	Value    json.RawMessage `json:"value,omitzero"`
	Index    Fields          `json:"index,omitzero"`
	TTL      *float64        `json:"ttl,omitzero"`
	NoExpiry bool            `json:"no_expiry,omitzero"`
	// Metadata is nil, or an object that replaces the item's. Only auth sets it.
	Metadata json.RawMessage `json:"-"`

	// Put and delete. IfMatch holds ETags without quotes, or "*" for any item.
	// IfNoneMatch can only be "*", for no item.
	IfMatch     []string `json:"if_match,omitzero"`
	IfNoneMatch string   `json:"if_none_match,omitzero"`

	// Get and search. Nil means the configured behaviour.
	RefreshTTL *bool `json:"refresh_ttl,omitzero"`

	// Search.
	NamespacePrefix []string        `json:"namespace_prefix,omitzero"`
	Filter          json.RawMessage `json:"filter,omitzero"`
	Query           string          `json:"query,omitzero"`
	// Having is nil, or an object of strings. Each must be a member of the item's value or of its metadata.
	Having jsonx.Object `json:"-"`
	// DeferValues lets a long page leave values out. The caller reads its hits through WithValues.
	DeferValues bool `json:"-"`

	// List namespaces.
	MatchConditions []MatchCondition `json:"match_conditions,omitzero"`
	MaxDepth        *int             `json:"max_depth,omitzero"`

	// Search and list namespaces. See PageSize for a nil Limit.
	Limit  *int `json:"limit,omitzero"`
	Offset int  `json:"offset,omitzero"`
}

// PageSize is Limit, or else 10 for a search and 100 for namespaces.
func (op Op) PageSize() int {
	switch {
	case op.Limit != nil:
		return *op.Limit
	case op.Kind == ListNamespaces:
		return 100
	default:
		return 10
	}
}

// Writes reports whether the operation is a put or a delete.
func (op Op) Writes() bool { return op.Kind == Put || op.Kind == Delete }

func (op Op) conditional() bool { return op.IfMatch != nil || op.IfNoneMatch != "" }

// MatchType is the end of a namespace that a MatchCondition looks at.
type MatchType string

// The ends of a namespace.
const (
	Prefix MatchType = "prefix"
	Suffix MatchType = "suffix"
)

// MatchCondition selects namespaces. In Path, "*" stands for any one label.
type MatchCondition struct {
	MatchType MatchType `json:"match_type"`
	Path      []string  `json:"path"`
}

const wildcard = "*"

// Fields are the paths of an item to embed. Nil means the configured ones.
// Empty means none, which JSON spells false.
type Fields []string

// MarshalJSON gives null, false or a list.
func (f Fields) MarshalJSON() ([]byte, error) {
	if f.none() {
		return []byte("false"), nil
	}
	return json.Marshal([]string(f))
}

// UnmarshalJSON takes null, false or a list.
func (f *Fields) UnmarshalJSON(raw []byte) error {
	if string(raw) == "false" {
		*f = Fields{}
	} else if json.Unmarshal(raw, (*[]string)(f)) != nil {
		return errors.New("index: must be false, null or a list of field paths")
	}
	return nil
}

func (f Fields) none() bool { return f != nil && len(f) == 0 }

// Result answers an Op. It is empty for a delete and for a get that found nothing.
type Result struct {
	Item       *Item      `json:"item,omitzero"`       // get
	ETag       string     `json:"etag,omitzero"`       // put
	Items      []Hit      `json:"items,omitzero"`      // search
	Namespaces [][]string `json:"namespaces,omitzero"` // list namespaces
}

// Item is a stored value. Its ETag changes with every put and never repeats.
type Item struct {
	Namespace []string        `json:"namespace"`
	Key       string          `json:"key"`
	Value     json.RawMessage `json:"value"`
	CreatedAt time.Time       `json:"created_at"`
	UpdatedAt time.Time       `json:"updated_at"`
	ETag      string          `json:"etag,omitzero"`
	// Metadata is what an auth handler recorded about the item, such as its owner, or nil.
	// It reaches neither clients nor graphs, and a project's own store keeps none.
	Metadata json.RawMessage `json:"-"`

	expires bool
}

// Hit is an item that a search found. It has a score if it was ranked against a query.
type Hit struct {
	Item
	Score *float64 `json:"score"`

	deferred *deferred
}

// Fence fails if a writer has lost its right to write, which can happen while
// its batch waits for an embedding model or a lock. A store checks the fence at
// the last moment before a batch's writes commit, and an error refuses them all.
// A batch that only reads is never checked.
type Fence func(context.Context, db.Querier) error

type fenceKey struct{}

// WithFence returns a context whose batches are guarded by fence, which may be nil.
// The context carries it so that it passes through stores that wrap another store.
func WithFence(ctx context.Context, fence Fence) context.Context {
	return context.WithValue(ctx, fenceKey{}, fence)
}

// FenceOf returns the fence that WithFence put in ctx, or nil.
func FenceOf(ctx context.Context) Fence {
	fence, _ := ctx.Value(fenceKey{}).(Fence)
	return fence
}

// Check calls the fence. A nil fence always passes.
func (f Fence) Check(ctx context.Context, q db.Querier) error {
	if f == nil {
		return nil
	}
	return f(ctx, q)
}
