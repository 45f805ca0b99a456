//go:build nofencing

package postgres

// claimHolds ignores the epoch. This build exists to show that chaos tests fail without fencing.
const claimHolds = `t.storage_key = c.storage_key`
