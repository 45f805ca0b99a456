package main

import (
	"fmt"
	"strings"
)

// findings prints the outcome of each of the doctor's checks as it comes.
type findings struct{ failures int }

func (f *findings) say(verdict, check, text string) {
	const indent = "\n                    "
	fmt.Printf("%-5s %-13s %s\n", verdict, check, strings.ReplaceAll(strings.TrimSpace(text), "\n", indent))
}

func (f *findings) ok(check, format string, args ...any) {
	f.say("ok", check, fmt.Sprintf(format, args...))
}

func (f *findings) warn(check, format string, args ...any) {
	f.say("warn", check, fmt.Sprintf(format, args...))
}

// failed reports err, unless it is nil. mend is "" if the error says what to do.
func (f *findings) failed(check string, err error, mend string) bool {
	if err == nil {
		return false
	}
	f.failures++
	if mend != "" {
		mend = "\nTo mend it: " + mend
	}
	f.say("FAIL", check, err.Error()+mend)
	return true
}

func (f *findings) verdict() error {
	if f.failures > 0 {
		return fmt.Errorf("checks that failed: %d", f.failures)
	}
	fmt.Println("\nNo check failed.")
	return nil
}
