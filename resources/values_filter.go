package resources

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/cairn-server/cairn/internal/jsonx"
)

const (
	indexIsEncrypted = `(jsonb_typeof(values_index) = 'string') IS TRUE`
	// cannotJudge holds for a thread whose match with a filter on the keys in ? is beyond SQL.
	cannotJudge = `(large_keys && ? OR ` + indexIsEncrypted + `)`

	indexedColumns = threadColumns + `, values_index::text AS secret_values, large_keys`
)

// indexedThread is a thread with what its row holds of its values.
type indexedThread struct {
	Thread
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
	state, err := t.StoredState(ctx, thread.Thread)
	return err == nil && jsonx.Contains(state.Values, wanted.JSON()), err
}
