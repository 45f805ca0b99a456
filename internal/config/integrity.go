package config

import (
	"math"
	"strings"
	"time"
)

// Integrity says what Cairn does automatically about damaged threads and failed runs.
type Integrity struct {
	RestoreOnDamage, RestoreOnFailure bool
	// ScrubInterval is 0 if there is no scrub.
	ScrubInterval time.Duration
}

func (v *variables) integrity() Integrity {
	integrity := Integrity{ScrubInterval: v.seconds("CAIRN_SCRUB_INTERVAL_SECONDS", 0, 0, math.MaxInt64)}
	for _, occasion := range v.list("CAIRN_AUTO_RESTORE") {
		switch strings.ToLower(occasion) {
		case "damage":
			integrity.RestoreOnDamage = true
		case "failure":
			integrity.RestoreOnFailure = true
		default:
			v.fail("CAIRN_AUTO_RESTORE", "damage, failure, or both with a comma between", occasion)
		}
	}
	return integrity
}
