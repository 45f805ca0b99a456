package shapes

import (
	"encoding/json"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// Assistant is one at one of its versions.
type Assistant struct {
	ID          uuid.UUID `json:"assistant_id"`
	GraphID     string    `json:"graph_id" example:"agent"`
	Version     int       `json:"version" example:"1"`
	Name        string    `json:"name" example:"Support"`
	Description *string   `json:"description" example:"Answers shoppers"`
	// The library's config, such as `recursion_limit`, `tags` and `configurable`.
	Config jsonx.Object `json:"config" example:"{\"configurable\": {\"tone\": \"warm\"}}"`
	// What nodes get as `runtime.context`.
	Context   jsonx.Object `json:"context" example:"{\"tone\": \"warm\"}"`
	Metadata  jsonx.Object `json:"metadata" example:"{\"team\": \"shop\"}"`
	CreatedAt time.Time    `json:"created_at"`
	UpdatedAt time.Time    `json:"updated_at"`
}

// Drawing is a graph as the library draws it.
type Drawing struct {
	Nodes []DrawingNode `json:"nodes"`
	Edges []DrawingEdge `json:"edges"`
}

// DrawingNode is part of a Drawing.
type DrawingNode struct {
	ID       json.RawMessage `json:"id" types:"string,integer" example:"model"`
	Type     string          `json:"type,omitempty" example:"runnable"`
	Data     json.RawMessage `json:"data,omitempty" example:"{\"name\": \"model\"}"`
	Metadata jsonx.Object    `json:"metadata,omitempty" example:"{}"`
}

// DrawingEdge is part of a Drawing.
type DrawingEdge struct {
	Source json.RawMessage `json:"source" types:"string,integer" example:"__start__"`
	Target json.RawMessage `json:"target" types:"string,integer" example:"model"`
	// The edge's label.
	Data        json.RawMessage `json:"data,omitempty"`
	Conditional bool            `json:"conditional,omitempty"`
}

// SubgraphSchemas are JSON Schemas.
type SubgraphSchemas struct {
	Input   *jsonx.Object `json:"input_schema" example:"{\"type\": \"object\"}"`
	Output  *jsonx.Object `json:"output_schema" example:"{\"type\": \"object\"}"`
	State   *jsonx.Object `json:"state_schema" example:"{\"type\": \"object\"}"`
	Context *jsonx.Object `json:"context_schema" example:"{\"type\": \"object\"}"`
	// The same as `context_schema`.
	Config *jsonx.Object `json:"config_schema" example:"{\"type\": \"object\"}"`
}

// GraphSchemas are those of an assistant's own graph.
type GraphSchemas struct {
	SubgraphSchemas
	GraphID string `json:"graph_id" example:"agent"`
}
