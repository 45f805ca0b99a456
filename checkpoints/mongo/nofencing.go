//go:build nofencing

package mongo

// admits ignores the epoch. This build exists to show that the chaos tests fail without fencing.
func (head) admits(int64) bool { return true }
