package config

import (
	"regexp"
	"strings"
)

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
