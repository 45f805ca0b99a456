package workers

import "github.com/cairn-server/cairn/internal/errortext"

// PrivateText implements errortext.Quoting.
func (e *Exception) PrivateText() string {
	if errortext.IsPublic(e.Fields) {
		return ""
	}
	return e.Message
}
