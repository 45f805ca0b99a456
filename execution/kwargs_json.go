package execution

import (
	"bytes"
	"encoding/json"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// UnmarshalJSON remembers the stored members of kwargs that WithoutCredentials will write back.
// A newer Cairn may have put some there that this one does not know.
func (k *Kwargs) UnmarshalJSON(data []byte) error {
	type fields Kwargs
	if err := json.Unmarshal(data, (*fields)(k)); err != nil || !HasCredentials(k.Actor) {
		return err
	}
	k.stored = jsonx.Object{}
	for name, value := range jsonx.Members(data) {
		if name != "input" && name != "command" && name != ActorKwarg {
			k.stored[name] = bytes.Clone(value)
		}
	}
	return nil
}
