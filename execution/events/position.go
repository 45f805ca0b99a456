package events

import "time"

// Time returns when the event was emitted. It is zero for an event that no publisher
// made, such as a gap.
func (e *Event) Time() time.Time { return e.emitted }

// LastID is the highest ID of an epoch. An attempt's closing event has it.
func LastID(epoch int64) int64 { return closingID(epoch) }
