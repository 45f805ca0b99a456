//go:build !linux

package process

// hideSecrets has no way to hide a process's first environment outside Linux.
func hideSecrets() error { return nil }
