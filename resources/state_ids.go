package resources

import (
	"bytes"
	"encoding/json"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// withCheckpointIDs repeats the ids of a state's checkpoints where older clients read them, in its subgraphs' states too.
func withCheckpointIDs(state jsonx.Object) jsonx.Object {
	for _, field := range []string{"checkpoint", "parent_checkpoint"} {
		state[field+"_id"] = jsonx.AsObject(state[field])["checkpoint_id"]
	}
	var tasks []json.RawMessage
	if !bytes.Contains(state["tasks"], []byte(`"parent_checkpoint"`)) || json.Unmarshal(state["tasks"], &tasks) != nil {
		return state
	}
	for i, raw := range tasks {
		if task := jsonx.Members(raw); !jsonx.IsNull(task["state"]) {
			task["state"] = withCheckpointIDs(jsonx.Members(task["state"])).JSON()
			tasks[i] = task.JSON()
		}
	}
	state["tasks"] = jsonx.Array(tasks)
	return state
}
