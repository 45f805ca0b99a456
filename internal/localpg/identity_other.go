//go:build !linux

package localpg

// namespacedRoot returns no identity, because it needs Linux's user namespaces.
func namespacedRoot() []identity { return nil }
