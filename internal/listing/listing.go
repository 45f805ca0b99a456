// Package listing builds the conditions and pages of queries on resources that have metadata.
package listing

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Page is a part of a list.
type Page struct {
	Limit  int `json:"limit" default:"10" minimum:"1" maximum:"1000"`
	Offset int `json:"offset" minimum:"0" maximum:"1000000000"`
}

// Cut takes a page out of rows that were fetched with one extra, and reports whether more follow.
func Cut[T any](rows []T, page Page) (items []T, more bool) {
	if len(rows) > page.Limit {
		return rows[:page.Limit], true
	}
	return rows, false
}

// Conditions builds a WHERE clause. Only the conditions asked for are in it, so
// that each kind of search gets a plan of its own.
type Conditions struct {
	clauses []string
	Args    []any
}

// Filter limits a query to the rows that a caller may see. auth.Filter implements it.
type Filter interface {
	// SQL returns a clause in the form that And takes, or "" to admit every row.
	SQL() (clause string, args []any)
}

// VisibleTo starts the conditions of a query with the caller's filter. Every query on a caller's
// behalf begins here. A nil filter admits every row.
func VisibleTo(filter Filter) *Conditions { return new(Conditions).Next(filter) }

// Next starts the conditions on another table of the same statement. Its Args include those so far.
func (c *Conditions) Next(filter Filter) *Conditions {
	c = &Conditions{clauses: []string{"true"}, Args: slices.Clip(c.Args)}
	if filter == nil {
		return c
	}
	if clause, args := filter.SQL(); clause != "" {
		c.And(clause, args...)
	}
	return c
}

// And adds a clause in which each ? stands for the next of args.
func (c *Conditions) And(clause string, args ...any) *Conditions {
	for _, arg := range args {
		c.Args = append(c.Args, arg)
		clause = strings.Replace(clause, "?", "$"+strconv.Itoa(len(c.Args)), 1)
	}
	c.clauses = append(c.clauses, clause)
	return c
}

// WithMetadata admits only rows whose metadata contains the given.
func (c *Conditions) WithMetadata(metadata jsonx.Object) *Conditions {
	if len(metadata) == 0 {
		return c
	}
	return c.And("metadata_index @> ?::jsonb", Indexed(metadata))
}

// WithoutMetadata leaves out the rows whose metadata contains any of the given.
func (c *Conditions) WithoutMetadata(excluded []jsonx.Object) *Conditions {
	if len(excluded) == 0 {
		return c
	}
	indexed := make([]string, len(excluded))
	for i, metadata := range excluded {
		indexed[i] = Indexed(metadata)
	}
	return c.And("NOT (metadata_index @> ANY(?::text[]::jsonb[]))", indexed)
}

// Where is the clause, for which Args are the parameters.
func (c *Conditions) Where() string { return " WHERE " + strings.Join(c.clauses, " AND ") }

// Paged returns the WHERE, ORDER BY and LIMIT clauses with their arguments. It asks
// for one row more than the page, for Cut. columns and direction go into the SQL as
// they are, so they must be validated.
func (c *Conditions) Paged(page Page, direction string, columns ...string) (string, []any) {
	order := strings.Join(columns, " "+direction+", ") + " " + direction
	return fmt.Sprintf("%s ORDER BY %s LIMIT $%d OFFSET $%d", c.Where(), order, len(c.Args)+1, len(c.Args)+2),
		append(slices.Clip(c.Args), page.Limit+1, page.Offset)
}

// Count counts the table's rows that meet the conditions.
func (c *Conditions) Count(ctx context.Context, q db.Querier, table string) (int, error) {
	return db.One(ctx, q, pgx.RowTo[int], "SELECT count(*) FROM "+table+c.Where(), c.Args...)
}

// Indexed returns the parameter that stands for an object in a jsonb column.
func Indexed(object jsonx.Object) string { return string(jsonx.ForIndex(object.JSON())) }
