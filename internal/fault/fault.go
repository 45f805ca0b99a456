// Package fault marks the errors that are shown to the client, who can act on them. Their text
// becomes the "detail" of a reply, so it names the field and the cause.
package fault

import (
	"errors"
	"fmt"
)

// Kind is the class of a fault. The api package maps each to a status.
type Kind int

// The kinds of fault.
const (
	Invalid      Kind = iota + 1 // the input is wrong
	NotFound                     // no such resource, for this caller
	Conflict                     // the resource's state forbids it
	Unsuitable                   // the resource cannot do this
	Precondition                 // If-Match did not hold
	Unavailable                  // try again later
	TooMany                      // a limit is reached; see OverLimit
	Timeout                      // the client was too slow
	Unsupported                  // this deployment cannot do it
	Forbidden                    // the caller lacks permission
)

type fault struct {
	kind Kind
	error
}

func (f fault) Unwrap() error { return f.error }

// New formats a fault as fmt.Errorf does.
func New(kind Kind, format string, args ...any) error {
	return fault{kind, fmt.Errorf(format, args...)}
}

// Of finds the fault in err's chain, and returns its kind and text. The kind is 0 if there is none.
func Of(err error) (Kind, string) {
	if f, ok := errors.AsType[fault](err); ok {
		return f.kind, f.Error()
	}
	return 0, ""
}

// Is reports whether err is a fault of that kind.
func Is(err error, kind Kind) bool {
	found, _ := Of(err)
	return found == kind
}

// Limit is the cause of a fault of the kind TooMany.
type Limit struct {
	// Setting is the variable that raises the limit.
	Setting string
	value   int64
	what    string
}

func (l *Limit) Error() string {
	return fmt.Sprintf("%s: the limit is %s (%d); try again shortly", l.what, l.Setting, l.value)
}

// OverLimit returns a TooMany fault that says what has reached its limit, and names the setting
// that raises it.
func OverLimit[N int | int64](setting string, value N, what string) error {
	return fault{TooMany, &Limit{setting, int64(value), what}}
}
