//go:build !linux

package localpg

// disguisedRoot needs Linux's user namespaces.
func disguisedRoot() []identity { return nil }
