package resources

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Page is a part of a list.
type Page struct {
	Limit  int `json:"limit" default:"10" minimum:"1" maximum:"1000"`
	Offset int `json:"offset" minimum:"0" maximum:"1000000000"`
}

// cut takes a page out of rows that were fetched with one to spare.
func cut[T any](rows []T, page Page) (items []T, more bool) {
	if len(rows) > page.Limit {
		return rows[:page.Limit], true
	}
	return rows, false
}

// conditions builds a WHERE clause. Only the conditions asked for are in it, so
// that each kind of search gets a plan of its own.
type conditions struct {
	clauses []string
	args    []any
}

// visibleTo starts the conditions of every query that a caller causes.
func visibleTo(filter auth.Filter) *conditions {
	c := &conditions{clauses: []string{"true"}}
	if filter != nil {
		c.and("metadata_index @> ANY(?::jsonb[])", filter.Arg())
	}
	return c
}

// and adds a clause in which each ? stands for the next of args.
func (c *conditions) and(clause string, args ...any) *conditions {
	for _, arg := range args {
		c.args = append(c.args, arg)
		clause = strings.Replace(clause, "?", "$"+strconv.Itoa(len(c.args)), 1)
	}
	c.clauses = append(c.clauses, clause)
	return c
}

func (c *conditions) withMetadata(metadata jsonx.Object) *conditions {
	if len(metadata) == 0 {
		return c
	}
	return c.and("metadata_index @> ?::jsonb", indexed(metadata))
}

func (c *conditions) where() string { return " WHERE " + strings.Join(c.clauses, " AND ") }

// paged orders by columns, which never come from users unchecked, and asks for one row more than the page.
func (c *conditions) paged(page Page, direction string, columns ...string) (string, []any) {
	order := strings.Join(columns, " "+direction+", ") + " " + direction
	return fmt.Sprintf("%s ORDER BY %s LIMIT $%d OFFSET $%d", c.where(), order, len(c.args)+1, len(c.args)+2),
		append(c.args[:len(c.args):len(c.args)], page.Limit+1, page.Offset)
}

func (c *conditions) count(ctx context.Context, q db.Querier, table string) (int, error) {
	return db.One(ctx, q, pgx.RowTo[int], "SELECT count(*) FROM "+table+c.where(), c.args...)
}

// stored and indexed are the parameters for a json column and its jsonb copy.
func stored(object jsonx.Object) string  { return string(object.JSON()) }
func indexed(object jsonx.Object) string { return string(jsonx.ForIndex(object.JSON())) }
