package fault

import "fmt"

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
