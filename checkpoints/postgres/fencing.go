//go:build !nofencing

package postgres

// claimHolds matches a claim to its thread's row.
const claimHolds = `t.storage_key = c.storage_key AND t.epoch = c.epoch`
