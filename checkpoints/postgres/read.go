package postgres

import (
	"context"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
)

// The planner assumes that a thread has the average number of records, or hardly any if it has no
// statistics, and would scan a long thread over and over. So each lookup is a subquery that suits
// only one index, and OFFSET 0 keeps the planner from flattening it.

// fields lists the columns that scanRecord reads, except data.
const fields = `seq, coalesce(base, 0), coalesce(size, 0), kind, run_id, namespace, checkpoint, coalesce(retired, 0), length(data)`

func scanRecord(row pgx.CollectableRow) (r checkpoints.Record, err error) {
	var run, namespace, id pgtype.UUID
	err = row.Scan(&r.Seq, &r.Base, &r.Size, (*int16)(&r.Kind), &run, &namespace, &id, &r.Retired, &r.DataSize, &r.Data)
	r.Run, r.Namespace, r.Checkpoint = run.Bytes, namespace.Bytes, id.Bytes
	return r, err
}

// withID selects the thread's records whose checkpoint key is the SQL expression key.
func withID(key string) string {
	return `(SELECT * FROM cairn.checkpoint_records WHERE storage_key = $1 AND checkpoint = ` + key + ` OFFSET 0)`
}

// selection builds a query on one thread's records.
type selection struct {
	source, conditions string
	args               []any
}

func selectFrom(thread int64) *selection {
	return &selection{source: `cairn.checkpoint_records r`, conditions: `r.storage_key = $1`, args: []any{thread}}
}

func (s *selection) arg(value any) string {
	s.args = append(s.args, value)
	return "$" + strconv.Itoa(len(s.args))
}

// where adds a comparison with value, if it applies.
func (s *selection) where(applies bool, comparison string, value any) {
	if applies {
		s.conditions += ` AND r.` + comparison + ` (` + s.arg(value) + `)`
	}
}

func (s *selection) place(namespace checkpoints.Key, ids []checkpoints.Key) {
	s.where(namespace != checkpoints.Key{}, `namespace =`, [16]byte(namespace))
	if len(ids) > 0 {
		s.source = `(SELECT DISTINCT unnest(` + s.arg(uuids(ids)) + `::uuid[]) AS id) AS wanted, LATERAL ` + withID(`wanted.id`) + ` r`
	}
}

func (s *selection) newestFirst(list string) string {
	return `SELECT ` + list + ` FROM ` + s.source + ` WHERE ` + s.conditions + ` ORDER BY r.seq DESC`
}

func uuids[T ~[16]byte](ids []T) []pgtype.UUID {
	list := make([]pgtype.UUID, len(ids))
	for i, id := range ids {
		list[i] = pgtype.UUID{Bytes: id, Valid: true}
	}
	return list
}

func (b backend) Checkpoints(ctx context.Context, thread int64, page checkpoints.Page) ([]checkpoints.Record, error) {
	var ids []checkpoints.Key
	if page.Checkpoint != (checkpoints.Key{}) {
		ids = append(ids, page.Checkpoint)
	}
	s := selectFrom(thread)
	s.conditions += ` AND r.kind = 1`
	s.place(page.Namespace, ids)
	s.where(page.Below != 0, `seq <`, page.Below)
	query := `
		WITH page AS (
			SELECT * FROM (` + s.newestFirst(`r.*`) + ` OFFSET 0) c
			WHERE retired IS NULL AND NOT EXISTS (
				SELECT FROM ` + withID(`c.checkpoint`) + ` newer
				WHERE kind = 1 AND namespace = c.namespace AND seq > c.seq AND retired IS NULL
				OFFSET 0)
			ORDER BY seq DESC LIMIT ` + s.arg(page.Limit) + `
		)
		SELECT ` + fields + `, data FROM page
		UNION ALL
		SELECT w.* FROM page, LATERAL (
			SELECT ` + fields + `, data FROM ` + withID(`page.checkpoint`) + ` writes
			WHERE kind = 2 AND namespace = page.namespace AND retired IS NULL) w`
	return db.All(ctx, b.db, scanRecord, query, s.args...)
}

func (b backend) Find(ctx context.Context, thread int64, filter checkpoints.Filter) ([]checkpoints.Record, error) {
	s := selectFrom(thread)
	if len(filter.Kinds) > 0 {
		// The kinds are written into the SQL, because a parameter would rule out the partial index.
		var kinds []string
		for _, kind := range filter.Kinds {
			kinds = append(kinds, strconv.Itoa(int(kind)))
		}
		s.conditions += ` AND r.kind IN (` + strings.Join(kinds, ", ") + `)`
	}
	s.place(filter.Namespace, filter.Checkpoints)
	s.where(len(filter.Runs) > 0, `run_id = ANY`, uuids(filter.Runs))
	if len(filter.Seqs) > 0 {
		// The subquery hides the list from the planner, which would otherwise
		// estimate each element.
		s.conditions += ` AND r.seq = ANY ((SELECT ` + s.arg(filter.Seqs) + `::bigint[])::bigint[])`
	}
	s.where(filter.From != 0, `seq >=`, filter.From)
	s.where(filter.Below != 0, `seq <`, filter.Below)
	s.where(filter.MinSize != 0, `size >=`, filter.MinSize)
	s.where(filter.MaxSize != 0, `size <=`, filter.MaxSize)
	data := `data`
	if filter.WithoutData {
		data = `NULL::bytea`
	}
	query := s.newestFirst(fields + `, ` + data)
	if filter.Limit > 0 {
		query += ` LIMIT ` + s.arg(filter.Limit)
	}
	return db.All(ctx, b.db, scanRecord, query, s.args...)
}

func (b backend) Chains(ctx context.Context, thread int64, values []int64) ([]checkpoints.Record, error) {
	// UNION follows a shared chain once, and ends even if damage has made a loop.
	const query = `
		WITH RECURSIVE chain (link, next, address) AS (
			SELECT r.* FROM unnest((SELECT $2::bigint[])) AS wanted (seq), LATERAL (
				SELECT seq, base, ctid FROM cairn.checkpoint_records WHERE storage_key = $1 AND seq = wanted.seq OFFSET 0) r
			UNION
			SELECT r.* FROM chain, LATERAL (
				SELECT seq, base, ctid FROM cairn.checkpoint_records WHERE storage_key = $1 AND seq = chain.next OFFSET 0) r
		)
		SELECT ` + fields + `, data FROM cairn.checkpoint_records WHERE ctid = ANY (ARRAY(SELECT address FROM chain))`
	return db.All(ctx, b.db, scanRecord, query, thread, values)
}

func (b backend) Usage(ctx context.Context, thread int64) (checkpoints.Usage, error) {
	const query = `
		SELECT count(*) FILTER (WHERE kind = 1 AND retired IS NULL),
		       count(*) FILTER (WHERE kind = 2 AND retired IS NULL),
		       count(*) FILTER (WHERE kind = 3),
		       coalesce(sum(length(data)) FILTER (WHERE kind = 1), 0),
		       coalesce(sum(length(data)) FILTER (WHERE kind = 2), 0),
		       coalesce(sum(length(data)) FILTER (WHERE kind = 3), 0),
		       coalesce(sum(size), 0)
		FROM cairn.checkpoint_records WHERE storage_key = $1`
	return db.One(ctx, b.db, pgx.RowToStructByPos[checkpoints.Usage], query, thread)
}
