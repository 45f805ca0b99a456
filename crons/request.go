package crons

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"
	"time"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// What becomes of a stateless cron's thread when its run has ended.
const (
	deleteThread = "delete"
	keepThread   = "keep"
)

// Request is the body that creates a cron, or changes the fields that it has.
type Request struct {
	resources.RunRequest
	Schedule *string `json:"schedule"`
	// Timezone is an IANA name, and UTC unless it is given.
	Timezone *string `json:"timezone"`
	// EndTime is the last moment for a tick. Without an offset it is read in Timezone.
	EndTime json.RawMessage `json:"end_time" types:"string,null"`
	Enabled *bool           `json:"enabled"`
	// OnRunCompleted says what becomes of a stateless cron's threads.
	OnRunCompleted string `json:"on_run_completed" enums:"delete,keep"`

	// options are the members that describe the run, as they were sent.
	options jsonx.Object
}

// ParseRequest reads the body that creates a cron.
func ParseRequest(body json.RawMessage) (Request, error) {
	request, err := parse(body)
	if err == nil && request.Schedule == nil {
		err = fault.New(fault.Invalid, "schedule: is required")
	}
	return request, err
}

// ParsePatch reads a body that changes the cron.
func (c Cron) ParsePatch(body json.RawMessage) (Request, error) {
	if members := jsonx.AsObject(body); members != nil && jsonx.IsNull(members["assistant_id"]) {
		members["assistant_id"] = jsonx.Encode(c.AssistantID)
		body = members.JSON()
	}
	return parse(body)
}

func parse(body json.RawMessage) (request Request, err error) {
	if err := decode.JSON(body, &request); err != nil {
		return request, err
	}
	switch {
	case request.OnDisconnect == "cancel":
		return request, fault.New(fault.Invalid, "on_disconnect: no client is connected to a cron's runs")
	case request.IfCheckpointID != nil:
		return request, fault.New(fault.Invalid, "if_checkpoint_id: a cron's runs move the head themselves, so it could hold for one tick at most")
	case request.OnCompletion == keepThread:
		return request, fault.New(fault.Invalid, "on_completion: a cron takes on_run_completed instead")
	}
	request.options = jsonx.AsObject(body).Only(runOptions)
	// Null means absent, except for webhook, which has no empty value that could clear it.
	maps.DeleteFunc(request.options, func(name string, value json.RawMessage) bool { return jsonx.IsNull(value) && name != "webhook" })
	return request, nil
}

// runOptions names the members of a run's request that a cron's payload keeps.
var runOptions = func() (names []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[resources.RunRequest]()) {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name {
		case "", "-", "assistant_id", "metadata", "on_completion", "if_checkpoint_id":
		default:
			names = append(names, name)
		}
	}
	return names
}()

// apply changes the cron as the request asks, and plans its next tick.
func (c *Cron) apply(request Request, now time.Time) error {
	if c.ThreadID != nil && request.IfNotExists == "create" {
		return fault.New(fault.Invalid, "if_not_exists: a cron's thread must exist, and the cron is deleted with it")
	}
	if c.ThreadID != nil && request.OnRunCompleted == deleteThread {
		return fault.New(fault.Invalid, "on_run_completed: only a cron without a thread deletes its runs' threads")
	}
	if c.ThreadID == nil && request.OnRunCompleted != "" {
		c.OnRunCompleted = request.OnRunCompleted
	}
	c.Metadata, c.Payload = jsonx.Merge(c.Metadata, request.Metadata), jsonx.Merge(c.Payload, request.options)
	if request.CheckpointDuring != nil && request.Durability == "" {
		delete(c.Payload, "durability") // it would override the newer choice
	}
	if _, err := c.runRequest(); err != nil {
		return err
	}
	return c.retime(request, now)
}

// retime applies a request's timing fields. It keeps the planned tick unless the schedule changes,
// so that a patch neither loses a due tick nor restarts an interval.
func (c *Cron) retime(request Request, now time.Time) error {
	if request.Schedule != nil && *request.Schedule != c.Schedule {
		c.Schedule, c.NextRunDate = *request.Schedule, nil
	}
	if request.Timezone != nil && *request.Timezone != c.Timezone {
		c.Timezone, c.NextRunDate = *request.Timezone, nil
	}
	if request.Enabled != nil {
		c.Enabled = *request.Enabled
	}
	timing, err := parseSchedule(c.Schedule, c.Timezone)
	if err != nil {
		return err
	}
	if request.EndTime != nil {
		end, err := parseEndTime(request.EndTime, timing.zone)
		if err != nil {
			return err
		}
		if end != nil && end.Before(now) && (c.EndTime == nil || !end.Equal(*c.EndTime)) {
			return fault.New(fault.Invalid, "end_time: %s is in the past", end.Format(time.RFC3339))
		}
		c.EndTime = end
	}
	if c.NextRunDate != nil {
		c.plan(*c.NextRunDate)
		return nil
	}
	if c.LastRunDate != nil {
		now = later(now, *c.LastRunDate) // the database's clock may have been set back
	}
	c.plan(timing.next(now, now))
	return nil
}

// plan makes tick the next one, if the cron is to fire then.
func (c *Cron) plan(tick time.Time) {
	c.NextRunDate = nil
	if c.Enabled && (c.EndTime == nil || !tick.After(*c.EndTime)) {
		c.NextRunDate = &tick
	}
}

// parseEndTime reads a time without an offset, as the Python SDK sends for a naive datetime, in the cron's zone.
func parseEndTime(raw json.RawMessage, zone *time.Location) (end *time.Time, err error) {
	if jsonx.IsNull(raw) {
		return end, nil
	}
	var text string
	if json.Unmarshal(raw, &text) == nil {
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05"} {
			if parsed, err := time.ParseInLocation(layout, text, zone); err == nil && parsed.UTC().Year() <= 9999 {
				return new(parsed.Truncate(time.Microsecond)), nil
			}
		}
	}
	return nil, fault.New(fault.Invalid, "end_time: expected a time such as 2030-01-31T09:00:00Z, got %.60s", raw)
}

// RunBody is the cron's run as a client would ask for it.
func (c Cron) RunBody() json.RawMessage {
	return jsonx.Merge(c.Payload.Only(runOptions), jsonx.Object{"assistant_id": jsonx.Encode(c.AssistantID), "metadata": c.Metadata.JSON()}).JSON()
}

func (c Cron) runRequest() (request resources.RunRequest, err error) {
	err = decode.JSON(c.RunBody(), &request)
	return request, err
}

// Adopt validates a cron that is imported from another deployment as if a client had requested it,
// and plans its next tick. It keeps only the run options of the payload.
func (c *Cron) Adopt(actor auth.Actor, now time.Time) error {
	body := jsonx.Merge(c.Payload.Only(runOptions), jsonx.Object{"assistant_id": jsonx.Encode(c.AssistantID), "schedule": jsonx.Encode(c.Schedule)})
	// These do not apply: a cron has no client, and its thread exists. Some servers
	// fill them in anyway.
	delete(body, "on_disconnect")
	delete(body, "if_not_exists")
	request, err := ParseRequest(body.JSON())
	if err != nil {
		return err
	}
	if c.ThreadID != nil {
		c.OnRunCompleted = ""
	} else if c.OnRunCompleted != keepThread {
		c.OnRunCompleted = deleteThread
	}
	c.Payload = jsonx.Object{}
	c.actFor(auth.SystemFor("", actor), request)
	return c.apply(request, now)
}
