package auth

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// RefusedEdit is the error for a handler that changed a member of its value which cannot be changed.
func RefusedEdit(event Event, member string) error {
	return fmt.Errorf("%w: for %s it changed %s, which a handler cannot do", ErrHandler, event, member)
}

// editMerger separates a handler's edits from the changes in formatting that its language makes
// by decoding and encoding JSON, such as reordered keys and rounded numbers.
type editMerger struct {
	// roundsNumbers is set for JavaScript, which reads every number as a double.
	roundsNumbers bool
}

// merge returns what the handler left, in the bytes that were sent wherever it changed nothing.
func (m editMerger) merge(sent, left json.RawMessage) json.RawMessage {
	switch {
	case len(sent) == 0 || len(left) == 0 || bytes.Equal(sent, left):
		return left
	case sent[0] == '{' && left[0] == '{':
		before, after := jsonx.Members(sent), jsonx.Members(left)
		for key := range after {
			after[key] = m.merge(before[key], after[key])
		}
		if len(before) == len(after) && len(jsonx.Changes(before, after)) == 0 {
			return sent
		}
		return after.JSON()
	case sent[0] == '[' && left[0] == '[':
		before, after := itemsOf(sent), itemsOf(left)
		for i := range min(len(before), len(after)) {
			after[i] = m.merge(before[i], after[i])
		}
		if slices.EqualFunc(before, after, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
			return sent
		}
		return jsonx.Array(after)
	case m.sameScalar(sent, left):
		return sent
	default:
		return left
	}
}

func (m editMerger) sameScalar(sent, left json.RawMessage) bool {
	a, b := gjson.ParseBytes(sent), gjson.ParseBytes(left)
	// Python keeps integers of 64 bits exact, and writes what it has rounded with a fraction or an exponent.
	if a.Type == gjson.Number && b.Type == gjson.Number && (m.roundsNumbers || bytes.ContainsAny(left, ".eE")) {
		return a.Num == b.Num
	}
	return equal(sent, left)
}
