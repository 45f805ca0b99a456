package errortext

import "regexp"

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

// StrikeCredentials removes users, passwords and keys from the URLs in a text.
func StrikeCredentials(text string) string {
	for _, pattern := range []*regexp.Regexp{userAndPassword, userAlone} {
		text = pattern.ReplaceAllString(text, "${1}"+redacted+"@")
	}
	for _, pattern := range []*regexp.Regexp{secretParameter, password} {
		text = pattern.ReplaceAllString(text, "${1}"+redacted)
	}
	return text
}
