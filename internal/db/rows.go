package db

import "github.com/jackc/pgx/v5"

// watchedRows calls end once, when its statement is over. end is given the statement's error, and may replace it.
type watchedRows struct {
	pgx.Rows
	end func(error) error
	err error
}

// watchRows wraps the results of a Query.
func watchRows(rows pgx.Rows, err error, end func(error) error) (pgx.Rows, error) {
	if err != nil {
		return rows, end(err)
	}
	return &watchedRows{Rows: rows, end: end}, nil
}

func (r *watchedRows) Next() bool {
	more := r.Rows.Next()
	if !more {
		r.Close()
	}
	return more
}

func (r *watchedRows) Close() {
	if end := r.end; end != nil {
		r.end = nil
		r.Rows.Close()
		r.err = end(r.Rows.Err())
	}
}

func (r *watchedRows) Err() error {
	if r.end == nil {
		return r.err
	}
	return r.Rows.Err()
}

// firstRow adapts the results of a Query to pgx.Row.
type firstRow struct {
	rows pgx.Rows
	err  error
}

func (r firstRow) Scan(targets ...any) error {
	if r.err != nil {
		return r.err
	}
	_, err := pgx.CollectOneRow(r.rows, func(row pgx.CollectableRow) (struct{}, error) { return struct{}{}, row.Scan(targets...) })
	return err
}
