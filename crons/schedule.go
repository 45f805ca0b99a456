package crons

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // slim images have no zone files

	"github.com/robfig/cron/v3"

	"github.com/cairn-server/cairn/internal/fault"
)

const (
	maxScheduleLength = 1000
	everyHour         = 1<<24 - 1
)

var (
	parser   = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)
	weekdays = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
)

// schedule says when a cron ticks: at an interval, or when a zone's clocks match a pattern.
type schedule struct {
	interval time.Duration

	// The cron library doubles or drops ticks when clocks change, so it is given only wall-clock
	// readings, as if they were in UTC.
	pattern *cron.SpecSchedule
	zone    *time.Location
	// These say what happens when clocks change. With repeats, a wall-clock time that occurs twice
	// ticks twice. With catchesUp, one that is skipped ticks right after the gap.
	repeats, catchesUp bool
}

func parseSchedule(text, timezone string) (schedule, error) {
	zone, err := loadZone(timezone)
	if err != nil {
		return schedule{}, err
	}
	s, err := parseFields(text)
	if err != nil {
		return schedule{}, fault.New(fault.Invalid, "schedule: %w", err)
	}
	s.zone = zone
	return s, nil
}

func loadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	// The machine's own zone may differ between replicas.
	if err != nil || name == "Local" || name == "localtime" {
		return nil, fault.New(fault.Invalid, "timezone: expected an IANA name such as Europe/Paris, got %.60q", name)
	}
	return zone, nil
}

func parseFields(text string) (schedule, error) {
	fields := strings.Fields(text)
	switch {
	case len(text) > maxScheduleLength:
		return schedule{}, fmt.Errorf("it is longer than %d bytes", maxScheduleLength)
	case strings.Contains(text, "TZ="): // the library panics on some of these
		return schedule{}, errors.New("give the zone in the field timezone, not as a TZ= prefix")
	case len(fields) > 0 && fields[0] == "@every":
		interval, err := time.ParseDuration(strings.Join(fields[1:], " "))
		if err != nil || interval < time.Second || interval%time.Second != 0 {
			return schedule{}, fmt.Errorf("@every takes a whole number of seconds, such as 90s or 1h30m, got %.60q", text)
		}
		return schedule{interval: interval}, nil
	case len(fields) > 0 && fields[0][0] == '@':
		return parsePattern(fields, false)
	case len(fields) != 5 && len(fields) != 6:
		return schedule{}, fmt.Errorf("expected five fields (minute, hour, day, month, weekday) or six with seconds first, got %d", len(fields))
	}
	for _, field := range fields {
		// The library reads "*-5" as "*", and would try every second of five years for a field of commas.
		if slices.Contains(strings.Split(field, ","), "") || strings.Contains(field, "*-") || strings.Contains(field, "?-") {
			return schedule{}, fmt.Errorf("%.60q is not a list of values and ranges", field)
		}
	}
	minute, weekday := len(fields)-5, len(fields)-1
	fields[weekday] = sundayAsZero(fields[weekday])
	return parsePattern(fields, fields[minute][0] == '*')
}

func parsePattern(fields []string, anyMinute bool) (schedule, error) {
	parsed, err := parser.Parse(strings.Join(fields, " "))
	if err != nil {
		return schedule{}, err
	}
	pattern, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return schedule{}, fmt.Errorf("%.60q is not supported", fields[0])
	}
	pattern.Location = time.UTC
	hourly := pattern.Hour&everyHour == everyHour
	s := schedule{pattern: pattern, repeats: hourly || anyMinute, catchesUp: !hourly}
	if s.firstMatch(time.Unix(0, 0)).IsZero() {
		return schedule{}, errors.New("it would never fire, because none of its months has such a day")
	}
	return s, nil
}

// sundayAsZero rewrites a Sunday that ends the week, as in 7, 5-7 or fri-sun, which the library refuses.
func sundayAsZero(field string) string {
	items := strings.Split(field, ",")
	for i, item := range items {
		span, stepText, stepped := strings.Cut(item, "/")
		from, to, _ := strings.Cut(strings.ToLower(span), "-")
		first, err := strconv.Atoi(from)
		if err != nil {
			first = slices.Index(weekdays, from)
		}
		step := 1
		if stepped {
			step, _ = strconv.Atoi(stepText)
		}
		switch {
		case first < 0 || step < 1: // the library will report the mistake
		case span == "7" || span == "7-7":
			items[i] = "0"
		case first < 7 && (to == "7" || to == "sun" && first > 0):
			items[i] = fmt.Sprintf("%d-6/%d", first, step)
			if (7-first)%step == 0 {
				items[i] += ",0"
			}
		}
	}
	return strings.Join(items, ",")
}

// next returns the first tick after now. An interval is counted from since, which is not after now.
func (s schedule) next(since, now time.Time) time.Time {
	if s.interval > 0 {
		since = since.Truncate(time.Second)
		return since.Add(now.Sub(since).Truncate(s.interval)).Add(s.interval)
	}
	// Each round looks at one period in which the zone's offset stays the same.
	for from := now.Truncate(time.Second).Add(time.Second); ; {
		start, end := from.In(s.zone).ZoneBounds()
		if !end.IsZero() && !end.After(from) {
			// Where a zone is given by a rule, ZoneBounds ends a leap year a day early.
			end = from.Add(24 * time.Hour)
		}
		offset := s.offsetAt(from)
		reading := from.Add(offset)
		if !start.IsZero() {
			// What the clocks would have read at the start, had they not been changed.
			unchanged := start.Add(s.offsetAt(start.Add(-time.Second)))
			seenBefore, skipped := reading.Before(unchanged), from.Equal(start) && reading.After(unchanged)
			if seenBefore && !s.repeats || skipped && s.catchesUp {
				reading = unchanged
			}
		}
		tick := later(s.firstMatch(reading).Add(-offset), from)
		if end.IsZero() || tick.Before(end) {
			return tick.UTC()
		}
		from = end
	}
}

// firstMatch returns the first clock reading, from this one on, that fits the pattern. It is zero if none ever does.
func (s schedule) firstMatch(reading time.Time) time.Time {
	if match := s.pattern.Next(reading.UTC().Add(-time.Second)); !match.IsZero() {
		return match
	}
	// The library looks five years ahead, and leap days can be eight apart.
	return s.pattern.Next(reading.UTC().AddDate(4, 0, 0))
}

func (s schedule) offsetAt(moment time.Time) time.Duration {
	_, seconds := moment.In(s.zone).Zone()
	return time.Duration(seconds) * time.Second
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// PreviewRequest asks when a schedule would tick.
type PreviewRequest struct {
	Schedule string `json:"schedule" validate:"required"`
	Timezone string `json:"timezone"`
	// After is now unless it is given. An interval is counted from it.
	After *time.Time `json:"after"`
	Limit int        `json:"limit" default:"5" minimum:"1" maximum:"100"`
}

// Preview is a schedule's next ticks.
type Preview struct {
	Ticks []time.Time `json:"ticks"`
}

// lastYear is the last year that a time in JSON can have.
const lastYear = 9999

// Preview checks the schedule as creating a cron would, and saves nothing.
func (p PreviewRequest) Preview() (Preview, error) {
	s, err := parseSchedule(p.Schedule, p.Timezone)
	if err != nil {
		return Preview{}, err
	}
	tick := time.Now()
	if p.After != nil {
		tick = *p.After
	}
	preview := Preview{Ticks: []time.Time{}}
	for range p.Limit {
		tick = s.next(tick, tick).UTC()
		if tick.Year() > lastYear || tick.Year() < 0 {
			break
		}
		preview.Ticks = append(preview.Ticks, tick)
	}
	return preview, nil
}
