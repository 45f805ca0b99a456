package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode"
)

// Projects' env files are written for python-dotenv, so this is its dialect.
// godotenv's differs in ways that corrupt secrets: it expands a bare $NAME and
// drops the backslash of an unknown escape.

const blank = `[\t\v\f\x{85}\p{Z}]`

var (
	envName   = regexp.MustCompile(`^(?:export` + blank + `+)?(?:'([^']+)'|([^'=#\s\p{Z}][^=#\s\p{Z}]*))` + blank + `*(=` + blank + `*)?`)
	envQuoted = regexp.MustCompile(`(?s)^(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")`)
	// A # starts a comment only after a blank, so that it may be part of a secret.
	envComment  = regexp.MustCompile(blank + `+#.*`)
	envVariable = regexp.MustCompile(`\$\{([^}:]*)(?::-([^}]*))?\}`)

	unescapeSingle = strings.NewReplacer(`\\`, `\`, `\'`, `'`)
	unescapeDouble = strings.NewReplacer(`\\`, `\`, `\'`, `'`, `\"`, `"`,
		`\a`, "\a", `\b`, "\b", `\f`, "\f", `\n`, "\n", `\r`, "\r", `\t`, "\t", `\v`, "\v")
)

// parseDotenv returns the variables of an env file, and warnings about its lines. The warnings
// never quote a line, which may hold a secret.
func parseDotenv(text string) (env map[string]string, warnings []string) {
	env = map[string]string{}
	// An env file that was made by concatenating others can have a byte order mark at
	// the start of any line.
	text = strings.ReplaceAll(text, "\n\ufeff", "\n")
	for rest := strings.TrimSpace(text); rest != ""; rest = strings.TrimSpace(rest) {
		start := len(strings.TrimRightFunc(text, unicode.IsSpace)) - len(rest)
		line := strings.Count(text[:start], "\n") + 1
		var name, value, problem string
		name, value, rest, problem = cutAssignment(rest)
		switch {
		case problem != "":
			delete(env, name) // A name alone on a line unsets its earlier value.
			warnings = append(warnings, fmt.Sprintf("line %d is skipped: %s", line, problem))
		case name != "":
			if warning := assignmentWarning(name, value, env); warning != "" {
				warnings = append(warnings, fmt.Sprintf("line %d: %s", line, warning))
			}
			env[name] = expand(value, env)
		}
	}
	return env, warnings
}

// cutAssignment parses the first statement of text. For a comment, name and problem are both empty.
func cutAssignment(text string) (name, value, rest, problem string) {
	head := envName.FindStringSubmatch(text)
	if head == nil || head[3] == "" || strings.Contains(head[1], "=") {
		line, rest, _ := strings.Cut(text, "\n")
		if text[0] == '#' {
			return "", "", rest, ""
		}
		line, _, _ = strings.Cut(line, "#")
		if head != nil && strings.TrimSpace(line) == strings.TrimSpace(head[0]) {
			name = head[1] + head[2]
		}
		return name, "", rest, "it does not have the form NAME=value"
	}
	name, text = head[1]+head[2], text[len(head[0]):]
	line, rest, _ := strings.Cut(text, "\n")
	if !strings.HasPrefix(line, `"`) && !strings.HasPrefix(line, `'`) {
		return name, strings.TrimSpace(envComment.ReplaceAllString(head[3][1:]+line, "")), rest, ""
	}

	quoted := envQuoted.FindString(text)
	if quoted == "" {
		return "", "", rest, "the value of " + name + " has no closing quote"
	}
	after, rest, _ := strings.Cut(text[len(quoted):], "\n")
	after = strings.TrimSpace(after)
	if after != "" && after[0] != '#' {
		return "", "", rest, "text follows the closing quote of " + name
	}
	unescape := unescapeDouble
	if quoted[0] == '\'' {
		unescape = unescapeSingle
	}
	return name, unescape.Replace(quoted[1 : len(quoted)-1]), rest, ""
}

// expand fills in ${NAME} and ${NAME:-default}, from earlier lines and then from the process.
func expand(value string, earlier map[string]string) string {
	return envVariable.ReplaceAllStringFunc(value, func(match string) string {
		parts := envVariable.FindStringSubmatch(match)
		if found, ok := earlier[parts[1]]; ok {
			return found
		}
		if found, ok := os.LookupEnv(parts[1]); ok {
			return found
		}
		return parts[2]
	})
}

var (
	curlyQuoted = regexp.MustCompile(`^[“”„‘’].*[“”‘’]$`)
	usualName   = regexp.MustCompile(`^[\pL\pN_.-]+$`)
)

// assignmentWarning says why an assignment may not mean what its author intended, or returns "".
// Like python-dotenv, Cairn accepts it anyway.
func assignmentWarning(name, value string, earlier map[string]string) string {
	_, isSet := earlier[name]
	switch {
	case !usualName.MatchString(name):
		return "its name has an unusual or invisible character; the form is NAME=value"
	case curlyQuoted.MatchString(value):
		return "the curly quotes around the value of " + name + " are part of it; use straight ones"
	case isSet && value != earlier[name] && !strings.Contains(value, "${"+name):
		return name + " is set a second time, and this value wins"
	default:
		return ""
	}
}
