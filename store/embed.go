package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cairn-server/cairn/internal/fault"
)

// embedBatch is the number of texts in one call to the model. All common providers
// accept this many.
const embedBatch = 64

// IndexOptions turns semantic search on.
type IndexOptions struct {
	Dims   int
	Fields []string // empty means the whole value
	// Model identifies the embedding model. Changing it or Dims calls for Reindex.
	Model string
	// Embed returns a vector for each text, and may be called concurrently.
	// The texts are search queries if query is true, and otherwise documents.
	Embed func(ctx context.Context, texts []string, query bool) ([][]float32, error)
}

func (o *IndexOptions) validate() error {
	switch {
	case o.Dims < 1:
		return errors.New("store.index.dims: must be at least 1")
	case o.Model == "" || o.Embed == nil:
		return errors.New("store.index.embed: is required")
	}
	return firstError(checkText("store.index.embed", o.Model), checkFields("store.index.fields", o.Fields))
}

// embed returns the unit vector of each text. A text that is repeated is sent to the
// model only once.
func (o *IndexOptions) embed(ctx context.Context, texts []string, query bool) (map[string][]float32, error) {
	vectors := make(map[string][]float32, len(texts))
	for batch := range slices.Chunk(distinct(texts), embedBatch) {
		made, err := o.Embed(ctx, batch, query)
		if err != nil {
			return nil, fmt.Errorf("embed with %s: %w", o.Model, err)
		}
		if len(made) != len(batch) {
			return nil, o.badEmbedding("%d vectors for %d texts", len(made), len(batch))
		}
		for i, text := range batch {
			if vectors[text], err = o.normalize(made[i]); err != nil {
				return nil, err
			}
		}
	}
	return vectors, nil
}

func (o *IndexOptions) normalize(vector []float32) ([]float32, error) {
	if len(vector) != o.Dims {
		return nil, o.badEmbedding("a vector of %d dimensions, and store.index.dims is %d", len(vector), o.Dims)
	}
	var squares float64
	for _, x := range vector {
		squares += float64(x) * float64(x)
	}
	if math.IsNaN(squares) || math.IsInf(squares, 0) {
		return nil, o.badEmbedding("a vector with NaN or Infinity in it")
	}
	unit := make([]float32, len(vector))
	if length := math.Sqrt(squares); length > 0 {
		for i, x := range vector {
			unit[i] = float32(float64(x) / length)
		}
	}
	return unit, nil
}

func (o *IndexOptions) badEmbedding(format string, args ...any) error {
	return fault.New(fault.Unavailable, "store.index.embed: %s returned %s", o.Model, fmt.Sprintf(format, args...))
}

// embedQueries returns the vectors of the searches' queries. Without an index there are none.
func (p *Postgres) embedQueries(ctx context.Context, ops []Op) (map[string][]float32, error) {
	var queries []string
	for _, op := range ops {
		if op.Query != "" {
			queries = append(queries, op.Query)
		}
	}
	if p.index == nil || queries == nil {
		return nil, nil
	}
	return p.index.embed(ctx, queries, true)
}

// embedChanges computes the vectors of each put that is to be indexed.
func (p *Postgres) embedChanges(ctx context.Context, changes []change) (err error) {
	if p.index == nil {
		return nil
	}
	texts := make([][]string, len(changes))
	for i, c := range changes {
		if c.Kind != Put || c.Index.none() {
			continue
		}
		paths := c.Index
		if paths == nil {
			paths = p.index.Fields
		}
		if texts[i], err = textsToEmbed(c.Value, paths); err != nil {
			return err
		}
		changes[i].generation = &p.generation
	}
	vectors, err := p.index.embed(ctx, slices.Concat(texts...), false)
	if err != nil {
		return err
	}
	for i := range changes {
		for _, text := range texts[i] {
			changes[i].vectors = append(changes[i].vectors, vectors[text]...)
		}
	}
	return nil
}
