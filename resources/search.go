package resources

import (
	"context"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// Page is a part of a list.
type Page = listing.Page

func cut[T any](rows []T, page Page) (items []T, more bool) { return listing.Cut(rows, page) }

// conditions is listing.Conditions under this package's short names.
type conditions struct {
	built *listing.Conditions
	args  []any
}

func visibleTo(filter auth.Filter) *conditions {
	built := listing.VisibleTo(filter)
	return &conditions{built: built, args: built.Args}
}

func (c *conditions) and(clause string, args ...any) *conditions {
	c.args = c.built.And(clause, args...).Args
	return c
}

func (c *conditions) withMetadata(metadata jsonx.Object) *conditions {
	c.args = c.built.WithMetadata(metadata).Args
	return c
}

func (c *conditions) where() string { return c.built.Where() }

func (c *conditions) paged(page Page, direction string, columns ...string) (string, []any) {
	return c.built.Paged(page, direction, columns...)
}

func (c *conditions) count(ctx context.Context, q db.Querier, table string) (int, error) {
	return c.built.Count(ctx, q, table)
}

func stored(object jsonx.Object) string  { return listing.Stored(object) }
func indexed(object jsonx.Object) string { return listing.Indexed(object) }
