package listing

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/cairn-server/cairn/internal/batch"
	"github.com/cairn-server/cairn/internal/db"
)

// Query is a search of one table.
type Query[T any] struct {
	// Select is the statement up to its WHERE clause.
	Select     string
	Scan       pgx.RowToFunc[T]
	Conditions *Conditions
	Direction  string
	// OrderBy ends with a selected column that is unique among the matches.
	OrderBy []string
}

// Rows is a page whose items are read as they are consumed.
type Rows[T any] struct {
	// Count is how many rows were on the page, and More says that another page follows.
	Count int
	More  bool
	// All leaves out a row that was deleted, or stopped matching, before its turn came.
	// It holds no connection while its consumer runs.
	All iter.Seq2[T, error]
}

// slot is a row's place on a page. Its item is nil if the row is still to be read.
type slot[T any] struct {
	key  any
	size int
	item *T
}

// Page determines the page's rows and their order with one statement. It keeps the first
// batch.MaxBytes of rows, which is usually all. For the others it keeps only the key and the size,
// and reads them again in batches.
func (q Query[T]) Page(ctx context.Context, database *db.DB, page Page) (Rows[T], error) {
	rest, args := q.Conditions.Paged(page, q.Direction, q.OrderBy...)
	total := 0
	slots, err := db.All(ctx, database, q.scanSlots(func(size int) bool {
		fits := total == 0 || total+size <= batch.MaxBytes
		total += size
		return fits
	}), q.Select+rest, args...)
	if err != nil {
		return Rows[T]{}, err
	}
	slots, more := Cut(slots, page)
	return Rows[T]{Count: len(slots), More: more, All: func(yield func(T, error) bool) {
		for part := range batch.Split(slots, func(s slot[T]) int { return s.size }) {
			items, err := q.read(ctx, database, part)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
		}
	}}, nil
}

func (q Query[T]) keyColumn() string { return q.OrderBy[len(q.OrderBy)-1] }

// scanSlots decodes only the rows that keep accepts.
func (q Query[T]) scanSlots(keep func(size int) bool) pgx.RowToFunc[slot[T]] {
	types := pgtype.NewMap()
	return func(row pgx.CollectableRow) (slot[T], error) {
		fields, values := row.FieldDescriptions(), row.RawValues()
		at := slices.IndexFunc(fields, func(field pgconn.FieldDescription) bool { return field.Name == q.keyColumn() })
		var found slot[T]
		for _, value := range values {
			found.size += len(value)
		}
		if at < 0 {
			return found, fmt.Errorf("a list is ordered by %s, which it does not select", q.keyColumn())
		}
		if err := types.Scan(fields[at].DataTypeOID, fields[at].Format, values[at], &found.key); err != nil || !keep(found.size) {
			return found, err
		}
		item, err := q.Scan(row)
		found.item = &item
		return found, err
	}
}

// read returns a batch's items. It applies the conditions again, since they include the caller's right to see a row.
func (q Query[T]) read(ctx context.Context, database *db.DB, part []slot[T]) ([]T, error) {
	byKey := make(map[any]*T, len(part))
	var unread []any
	for _, s := range part {
		byKey[s.key] = s.item
		if s.item == nil {
			unread = append(unread, s.key)
		}
	}
	if len(unread) > 0 {
		c := &Conditions{clauses: slices.Clip(q.Conditions.clauses), Args: slices.Clip(q.Conditions.Args)}
		c.And(q.keyColumn()+" = ANY(?)", unread)
		found, err := db.All(ctx, database, q.scanSlots(func(int) bool { return true }), q.Select+c.Where(), c.Args...)
		if err != nil {
			return nil, err
		}
		for _, s := range found {
			byKey[s.key] = s.item
		}
	}
	items := make([]T, 0, len(part))
	for _, s := range part {
		if item := byKey[s.key]; item != nil {
			items = append(items, *item)
		}
	}
	return items, nil
}

// Collect reads the whole page, for a caller that needs all of it at once.
func (r Rows[T]) Collect() ([]T, error) {
	items := make([]T, 0, r.Count)
	for item, err := range r.All {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}
