package events

import "time"

// Time is when the event was emitted. It is zero for one that no publisher made.
func (e *Event) Time() time.Time { return e.emitted }

// LastID is the highest ID of an epoch. An attempt's closing event has it.
func LastID(epoch int64) int64 { return closingID(epoch) }
