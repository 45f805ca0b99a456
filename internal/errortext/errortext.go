// Package errortext decides how much of an exception's text a reader sees.
//
// Errors are stored whole, for operators. A driver's or a client library's text often names
// hosts, users and queries, so it is filtered on the way out, by who is reading.
package errortext

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// Hidden stands in for a text that the reader may not see. It is the Agent Server's wording.
const Hidden = "An internal error occurred"

// publicClasses are those whose text is written for whoever sent the input.
var publicClasses = []string{
	// Python's classes, as on the Agent Server. Their usual subclasses are listed too, for the
	// places that know only a class's name.
	"ValueError", "RuntimeError", "KeyError", "TypeError", "AttributeError", "TimeoutError",
	"NotImplementedError", "RecursionError", "ValidationError", "CancelledError",
	// JavaScript's classes. IsPublic handles Error itself.
	"RangeError", "AbortError", "ZodError", "$ZodError",
	// LangGraph's classes.
	"GraphRecursionError", "GraphValueError", "InvalidUpdateError", "EmptyInputError", "UnknownInterruptError", "NodeTimeoutError",
	// Cairn's classes, except ServerError and RetriesExhausted, which quote the database's errors.
	"RunCancelled", "RunGone", "ServerLost", "MissingNodeError", "StaleCheckpointError", "DamagedState", "OutdatedState",
	"UnreadableRun", "CheckpointerError", "StateUnavailable", "UnfitStateError",
}

// basesKey is the member of a stored error that lists its base classes. It is removed before a
// client sees the error.
const basesKey = "bases"

// IsPublic reports whether anybody may read the message of the {"error", "message"} that a worker's
// call ended with. Only in such an error is "Error" known to be JavaScript's own class. In a task's
// error, LangGraph also gives that name to subclasses.
func IsPublic(described jsonx.Object) bool {
	var classes []string
	_ = json.Unmarshal(described[basesKey], &classes)
	return described.Text("error") == "Error" || slices.ContainsFunc(append(classes, described.Text("error")), isPublicClass)
}

func isPublicClass(class string) bool { return slices.Contains(publicClasses, class) }

// View is how one reader sees errors. The zero View is that of somebody who is no admin.
type View struct {
	// Full shows every text, with only the credentials in it removed.
	Full bool
}

func (v View) text(public bool, text string) string {
	if v.Full || public {
		return RedactCredentials(text)
	}
	return Hidden
}

// Error filters an {"error", "message"}, which may be null.
func (v View) Error(stored json.RawMessage) json.RawMessage { return v.described(stored, IsPublic) }

func isPublicForTask(described jsonx.Object) bool { return isPublicClass(described.Text("error")) }

func (v View) described(stored json.RawMessage, isPublic func(jsonx.Object) bool) json.RawMessage {
	described := jsonx.Members(stored)
	if described == nil {
		return stored
	}
	message := RedactCredentials(described.Text("message"))
	if public, whole := publicPart(described, isPublic); !v.Full && !whole {
		message = public + Hidden
	}
	described["message"] = jsonx.Encode(message)
	delete(described, basesKey)
	return described.JSON()
}

// pythonRepr finds the class in what Python's repr makes of an exception.
var pythonRepr = regexp.MustCompile(`^(\w+)\(`)

// TaskError filters a task's error: an object in an event, and text in a state. There Python
// gives the exception's repr, and JavaScript the JSON of {"message", "name"}.
func (v View) TaskError(stored json.RawMessage) json.RawMessage {
	var text string
	if jsonx.IsNull(stored) || json.Unmarshal(stored, &text) != nil {
		return v.described(stored, isPublicForTask)
	}
	if fields := jsonx.AsObject([]byte(text)); fields != nil {
		message := v.text(isPublicClass(fields.Text("name")), fields.Text("message"))
		return jsonx.Encode(string(jsonx.Object{"message": jsonx.Encode(message), "name": fields["name"]}.JSON()))
	}
	class := pythonRepr.FindStringSubmatch(text)
	if class != nil && !v.Full && !isPublicClass(class[1]) {
		return jsonx.Encode(class[1] + "('" + Hidden + "')")
	}
	return jsonx.Encode(v.text(class != nil, text))
}

// Quoting is an error whose message includes a text that only admins may read. That text may be "".
type Quoting interface {
	error
	PrivateText() string
}

// Private is an error whose whole text only admins may read. Wrap it in an error that clients see.
type Private string

func (p Private) Error() string { return string(p) }

// PrivateText implements Quoting.
func (p Private) PrivateText() string { return string(p) }

// Detail filters detail, which is what a client is to be told of err.
func (v View) Detail(err error, detail string) string {
	if quoting, ok := errors.AsType[Quoting](err); ok && !v.Full && quoting.PrivateText() != "" {
		detail = strings.ReplaceAll(detail, quoting.PrivateText(), Hidden)
	}
	return RedactCredentials(detail)
}

const redacted = "***"

var (
	// A password may hold @ and /, if nobody escaped them, so it runs to the last @ of the word.
	// One that begins with digits and a slash is taken for a port and a path.
	userAndPassword = regexp.MustCompile(`(://)[^\s/:]*:(?:\d*[^\d\s/]\S*|/\S*|\d*)@`)
	userAlone       = regexp.MustCompile(`(://)[^\s/?#]+@`)
	// These are also found in connection strings that are no URLs, as in "host=db password=x".
	password = regexp.MustCompile(`(?i)\b((?:password|passwd|pwd)=)(?:'[^']*'|[^\s&;"']+)`)
	// The names by which services take a credential in a query.
	secretParameter = regexp.MustCompile(`(?i)([?&][\w.-]*(?:key|token|secret|sig|signature|credential|password|auth)=)[^\s&#"']+`)
)

// RedactCredentials removes users, passwords and keys from the URLs in a text.
func RedactCredentials(text string) string {
	for _, pattern := range []*regexp.Regexp{userAndPassword, userAlone} {
		text = pattern.ReplaceAllString(text, "${1}"+redacted+"@")
	}
	for _, pattern := range []*regexp.Regexp{secretParameter, password} {
		text = pattern.ReplaceAllString(text, "${1}"+redacted)
	}
	return text
}
