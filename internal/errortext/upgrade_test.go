package errortext

import (
	"testing"

	"github.com/cairn-server/cairn/internal/jsonx"
)

func TestAFailedUpgradeHidesOnlyTheProjectsText(t *testing.T) {
	const own = "upgrade upgrade.py:split failed on thread 7: "
	for message, want := range map[string]string{
		own + "KeyError: 'name'":                  own + "KeyError: 'name'",
		own + "OperationalError: no host\ndb.lan": own + "OperationalError: " + Hidden,
		"the project has a class of this name":    Hidden,
	} {
		stored := jsonx.Encode(map[string]string{"error": "UpgradeError", "message": message})
		if got := jsonx.AsObject(View{}.Error(stored)).Text("message"); got != want {
			t.Errorf("a user reads %q, want %q", got, want)
		}
		if got := jsonx.AsObject(View{Full: true}.Error(stored)).Text("message"); got != message {
			t.Errorf("an admin reads %q, want %q", got, message)
		}
	}
}
