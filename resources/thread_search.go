package resources

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

const maxExtracts = 10

// ThreadFilter selects threads.
type ThreadFilter struct {
	IDs []uuid.UUID `json:"ids"`
	// Metadata and Values match by JSON containment.
	Metadata jsonx.Object `json:"metadata"`
	Values   jsonx.Object `json:"values"`
	Status   string       `json:"status" enums:"idle,busy,interrupted,error"`
	// ExcludeMetadata leaves out the threads whose metadata contains any of these objects.
	ExcludeMetadata decode.Objects `json:"exclude_metadata" minItems:"1"`
}

// Check implements decode.Checker.
func (f *ThreadFilter) Check() error {
	if slices.ContainsFunc(f.ExcludeMetadata, func(metadata jsonx.Object) bool { return len(metadata) == 0 }) {
		return errors.New("exclude_metadata: an empty object would leave out every thread")
	}
	return nil
}

// ThreadSearch is a page of threads.
type ThreadSearch struct {
	ThreadFilter
	listing.Page
	SortBy    string   `json:"sort_by" default:"updated_at" enums:"thread_id,status,created_at,updated_at,state_updated_at"`
	SortOrder string   `json:"sort_order" default:"desc" enums:"asc,desc"`
	Select    []string `json:"select" enums:"thread_id,created_at,updated_at,state_updated_at,metadata,config,context,status,values,interrupts,error"`
	// Extract maps at most 10 names to paths such as values.messages[-1].content.
	Extract map[string]string `json:"extract"`

	paths map[string]jsonx.Path
}

// Check implements decode.Checker.
func (s *ThreadSearch) Check() error {
	if len(s.Extract) > maxExtracts {
		return fmt.Errorf("extract: expected at most %d paths, got %d", maxExtracts, len(s.Extract))
	}
	s.paths = map[string]jsonx.Path{}
	for alias, text := range s.Extract {
		path, err := jsonx.ParsePath(text)
		if err != nil {
			return fmt.Errorf("extract.%s: %w", alias, err)
		}
		if !slices.Contains([]any{"values", "metadata", "config", "interrupts"}, path[0]) {
			return fmt.Errorf("extract.%s: a path begins with values, metadata, config or interrupts, not %q", alias, text)
		}
		s.paths[alias] = path
	}
	return s.ThreadFilter.Check()
}

func (s *ThreadSearch) needsState() bool {
	inState := func(field string) bool { return field == "values" || field == "interrupts" }
	return len(s.Select) == 0 || slices.ContainsFunc(s.Select, inState) ||
		slices.ContainsFunc(slices.Collect(maps.Values(s.paths)), func(path jsonx.Path) bool { return inState(path[0].(string)) })
}

// conditions matches the filter as far as SQL can. It also admits threads whose values are too large for their row, or encrypted.
func (f ThreadFilter) conditions(caller auth.Caller) *listing.Conditions {
	c := listing.VisibleTo(caller.Threads()).WithMetadata(f.Metadata).WithoutMetadata(f.ExcludeMetadata)
	if f.IDs != nil {
		c.And("thread_id = ANY(?)", f.IDs)
	}
	if f.Status != "" {
		c.And("status = ?", f.Status)
	}
	if len(f.Values) > 0 {
		c.And(`(values_index @> (?::jsonb - large_keys) OR `+indexIsEncrypted+`)`, listing.Indexed(f.Values))
	}
	return c
}

// Search returns a page of threads. Each thread's state is read when its turn comes.
func (t *Threads) Search(ctx context.Context, caller auth.Caller, search ThreadSearch) (listing.Rows[ThreadWithState], error) {
	c, err := t.matching(ctx, caller, search.ThreadFilter)
	if err != nil {
		return listing.Rows[ThreadWithState]{}, err
	}
	threads, err := listing.Query[execution.Thread]{
		Select: `SELECT ` + execution.ThreadColumns + ` FROM cairn.threads`, Scan: execution.ScanThread,
		Conditions: c, Direction: search.SortOrder, OrderBy: []string{search.SortBy, "thread_id"},
	}.Page(ctx, t.db, search.Page)
	withStates := func(yield func(ThreadWithState, error) bool) {
		for thread, err := range threads.All {
			var state engines.State
			if err == nil && search.needsState() {
				state, err = t.states.stored(ctx, caller, thread)
			}
			if errors.Is(err, checkpoints.ErrDamaged) {
				// One damaged thread must not hide the others.
				thread.Error = execution.NewError(execution.DamagedState, err.Error())
				err = nil
			}
			if !errors.Is(err, errThreadGone) && (!yield(ThreadWithState{thread, state}, err) || err != nil) {
				return
			}
		}
	}
	return listing.Rows[ThreadWithState]{Count: threads.Count, More: threads.More, All: withStates}, err
}

// Extracted returns what the search's paths lead to, given the members of a thread as clients see it.
func (s *ThreadSearch) Extracted(thread jsonx.Object) jsonx.Object {
	extracted := jsonx.Object{}
	for alias, path := range s.paths {
		extracted[alias] = path[1:].Find(thread[path[0].(string)])
	}
	return extracted
}

// Count counts what Search would page through.
func (t *Threads) Count(ctx context.Context, caller auth.Caller, filter ThreadFilter) (int, error) {
	c, err := t.matching(ctx, caller, filter)
	if err != nil {
		return 0, err
	}
	return c.Count(ctx, t.db, "cairn.threads")
}

// matching returns exact conditions, for which it reads the state of each thread that SQL cannot judge.
func (t *Threads) matching(ctx context.Context, caller auth.Caller, filter ThreadFilter) (*listing.Conditions, error) {
	if len(filter.Values) == 0 {
		return filter.conditions(caller), nil
	}
	var keys []string
	for key := range filter.Values {
		keys = append(keys, jsonx.CleanText(key))
	}
	matches := []uuid.UUID{}
	batch := listing.Page{Limit: 200}
	for after := (*uuid.UUID)(nil); ; {
		undecided := filter.conditions(caller).And(cannotJudge, keys)
		if after != nil {
			undecided.And("thread_id > ?", *after)
		}
		threads, err := listing.Query[indexedThread]{
			Select: `SELECT ` + indexedColumns + ` FROM cairn.threads`, Scan: pgx.RowToStructByPos[indexedThread],
			Conditions: undecided, Direction: "asc", OrderBy: []string{"thread_id"},
		}.Page(ctx, t.db, batch)
		if err != nil {
			return nil, err
		}
		for thread, err := range threads.All {
			if err != nil {
				return nil, err
			}
			match, err := t.hasValues(ctx, thread, filter.Values)
			if err != nil {
				return nil, err
			}
			after = &thread.ID
			if match {
				matches = append(matches, thread.ID)
			}
		}
		if !threads.More {
			return filter.conditions(caller).And("(NOT "+cannotJudge+" OR thread_id = ANY(?))", keys, matches), nil
		}
	}
}

const (
	indexIsEncrypted = `(jsonb_typeof(values_index) = 'string') IS TRUE`
	// cannotJudge is the SQL for a thread that has to be checked in Go against a filter on the keys in ?.
	cannotJudge = `(large_keys && ? OR ` + indexIsEncrypted + `)`

	indexedColumns = execution.ThreadColumns + `, values_index::text AS secret_values, large_keys`
)

// indexedThread is a thread with what its row holds of its values.
type indexedThread struct {
	execution.Thread
	Small json.RawMessage
	Large []string
}

// hasValues reads the thread's state only if the row does not settle the matter.
func (t *Threads) hasValues(ctx context.Context, thread indexedThread, wanted jsonx.Object) (bool, error) {
	small := jsonx.Object{}
	for key, value := range wanted {
		if !slices.Contains(thread.Large, jsonx.CleanText(key)) {
			small[key] = value
		}
	}
	if match := jsonx.Contains(thread.Small, jsonx.ForIndex(small.JSON())); !match || len(small) == len(wanted) {
		return match, nil
	}
	state, err := t.states.Stored(ctx, thread.Thread)
	return err == nil && jsonx.Contains(state.Values, wanted.JSON()), err
}
