package errortext

import (
	"regexp"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// upgradeFailure matches Cairn's own words in the message of a worker's UpgradeError.
// They end in the class of what the project's function raised, whose text follows.
var upgradeFailure = regexp.MustCompile(`^upgrade .+? failed on thread \S+: ([\w$]+): `)

// PublicPart returns as much of the message of an {"error", "message"} as anybody may read, from its beginning.
func PublicPart(described jsonx.Object) string {
	text, _ := publicPart(described, IsPublic)
	return text
}

func publicPart(described jsonx.Object, isPublic func(jsonx.Object) bool) (text string, whole bool) {
	message := described.Text("message")
	if isPublic(described) {
		return message, true
	}
	own := upgradeFailure.FindStringSubmatch(message)
	switch {
	case own == nil || described.Text("error") != "UpgradeError":
		return "", false
	case IsPublic(jsonx.Object{"error": jsonx.Encode(own[1])}):
		return message, true
	default:
		return own[0], false
	}
}
