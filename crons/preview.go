package crons

import "time"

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
