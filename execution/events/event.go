// Package events keeps one ordered log of events per thread. Listeners on the publishing replica
// are served from memory. Events are written out to a Log only when they may be replayed, another
// replica listens, or a listener falls behind.
//
// Every event carries the ID of the one before it, so a reader notices any loss and
// reports it as a Gap event.
package events

import (
	"sort"
	"time"

	"github.com/google/uuid"
)

// Gap is the name of the event, with ID 0, that is delivered in place of lost events.
const Gap = "gap"

// An event's ID has the attempt's epoch in its high bits and a counter in its low bits. The closing
// event has the highest counter, so the next attempt knows that ID without having seen the event.
const (
	counterBits    = 26
	closingCounter = 1<<counterBits - 1
)

// eventOverhead is about what an event costs in memory beside its name and data.
const eventOverhead = 128

// Event is one entry of a thread's log. Data is shared: do not change it.
type Event struct {
	ID      int64
	Run     uuid.UUID
	Name    string
	Data    []byte
	Closing bool // the last event of its attempt

	previous  int64
	resumable bool
	startsRun bool // the first event of its run
	entry     bool // a listener that has just joined may begin here
	emitted   time.Time
}

// NewGap returns the event that stands where others were lost.
func NewGap() Event { return Event{Name: Gap, Data: []byte("{}")} }

func (e *Event) size() int { return eventOverhead + len(e.Name) + len(e.Data) }

func epochOf(id int64) int64 { return id >> counterBits }

// closingID is the ID of an attempt's last event, and 0 for the epoch before any attempt.
func closingID(epoch int64) int64 {
	if epoch == 0 {
		return 0
	}
	return epoch<<counterBits | closingCounter
}

// betweenAttempts reports whether no attempt is under way at this position.
func betweenAttempts(id int64) bool { return id == closingID(epochOf(id)) }

// IsClosingID reports whether id is that of an attempt's last event.
func IsClosingID(id int64) bool { return id > 0 && betweenAttempts(id) }

// ValidID reports whether a thread that has reached epoch could have issued id.
func ValidID(id, epoch int64) bool { return epochOf(id) <= epoch }

// after returns the part of ordered events that is later than id.
func after(events []Event, id int64) []Event {
	return events[sort.Search(len(events), func(i int) bool { return events[i].ID > id }):]
}

// Time returns when the event was emitted. It is zero for an event that no publisher
// made, such as a gap.
func (e *Event) Time() time.Time { return e.emitted }

// LastID is the highest ID of an epoch. An attempt's closing event has it.
func LastID(epoch int64) int64 { return closingID(epoch) }
