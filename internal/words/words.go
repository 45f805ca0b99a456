// Package words helps to write sentences for people.
package words

import "fmt"

// Count returns a number with the form of a noun that fits it, such as "1 run" or "2 runs".
func Count(number int, one, many string) string {
	if number == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", number, many)
}
