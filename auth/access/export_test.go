package access

import (
	"testing"
	"time"
)

// RenewOften has streams present their credentials again every few milliseconds.
// It is for a test that is not parallel, and must come before the test starts its server.
func RenewOften(t *testing.T) {
	before := renewalInterval
	renewalInterval = 50 * time.Millisecond
	t.Cleanup(func() { renewalInterval = before })
}
