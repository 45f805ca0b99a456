package archive

import (
	"bytes"

	"github.com/tidwall/gjson"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// redactionFor takes out of a thread's records the exceptions' text that a view hides.
func redactionFor(view errortext.View) *checkpoints.Redaction {
	return &checkpoints.Redaction{
		TaskError: func(stored checkpoints.Value) checkpoints.Value { return redactTaskError(view, stored) },
		State: func(document []byte) []byte {
			state, err := engines.ParseDocument(document)
			redacted := state.WithTaskErrors(view.TaskError)
			// Details that cannot be read are left out, since they may hold any text.
			if err == nil && bytes.Equal(redacted.Details(), state.Details()) {
				return document
			}
			return redacted.Document()
		},
	}
}

// redactTaskError knows the forms that LangGraph stores: JSON with a message and a name in
// JavaScript, and the exception's repr as a msgpack string in Python. Any other is hidden whole.
func redactTaskError(view errortext.View, stored checkpoints.Value) checkpoints.Value {
	if stored.Type == "json" {
		fields := jsonx.AsObject(stored.Data)
		if fields.Text("name") == "" {
			fields = jsonx.Object{"name": jsonx.Encode("Error"), "message": jsonx.Encode(errortext.Hidden)}
		}
		return checkpoints.Value{Type: "json", Data: []byte(taskErrorAsSeen(view, string(fields.JSON())))}
	}
	text := errortext.Hidden
	var repr string
	if stored.Type == "msgpack" && msgpack.Unmarshal(stored.Data, &repr) == nil {
		text = taskErrorAsSeen(view, repr)
	}
	packed, _ := msgpack.Marshal(text) // a string always packs
	return checkpoints.Value{Type: "msgpack", Data: packed}
}

// taskErrorAsSeen is what the view shows of a task's error in a state.
func taskErrorAsSeen(view errortext.View, text string) string {
	return gjson.ParseBytes(view.TaskError(jsonx.Encode(text))).Str
}
