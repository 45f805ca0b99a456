package shapes

import (
	"encoding/json"
	"time"
)

// Item is a value in the Store.
type Item struct {
	Namespace []string        `json:"namespace" example:"[\"users\", \"ada\"]"`
	Key       string          `json:"key" example:"preferences"`
	Value     json.RawMessage `json:"value" example:"{\"language\": \"en\"}"`
	CreatedAt time.Time       `json:"created_at"`
	UpdatedAt time.Time       `json:"updated_at"`
	// Its version, for `If-Match`. A project's own store has none.
	ETag string `json:"etag,omitempty"`
}

// FoundItem is an Item that a search found.
type FoundItem struct {
	Item
	// Its similarity to `query`, or null without one.
	Score *float64 `json:"score" example:"0.82"`
}

// FoundItems is a page of a search.
type FoundItems struct {
	Items []FoundItem `json:"items"`
}

// Namespaces is a page of them.
type Namespaces struct {
	Namespaces [][]string `json:"namespaces" example:"[[\"users\", \"ada\"]]"`
}
