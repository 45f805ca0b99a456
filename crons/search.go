package crons

import (
	"context"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// Filter selects crons.
type Filter struct {
	AssistantID string       `json:"assistant_id"`
	ThreadID    *uuid.UUID   `json:"thread_id"`
	Enabled     *bool        `json:"enabled"`
	Metadata    jsonx.Object `json:"metadata"`
}

// Search is a page of crons.
type Search struct {
	Filter
	listing.Page
	SortBy    string   `json:"sort_by" default:"created_at" enums:"cron_id,assistant_id,thread_id,next_run_date,end_time,created_at,updated_at"`
	SortOrder string   `json:"sort_order" default:"desc" enums:"asc,desc"`
	Select    []string `json:"select" enums:"cron_id,assistant_id,thread_id,user_id,schedule,timezone,end_time,enabled,on_run_completed,payload,metadata,next_run_date,last_run_date,last_skip,created_at,updated_at,now"`
}

// Search returns a page, which is read as it is consumed.
func (c *Crons) Search(ctx context.Context, caller auth.Caller, search Search) (listing.Rows[Cron], error) {
	return listing.Query[Cron]{
		Select: `SELECT ` + columns + ` FROM cairn.crons`, Scan: scanCron,
		Conditions: c.conditions(caller, search.Filter), Direction: search.SortOrder, OrderBy: []string{search.SortBy, "cron_id"},
	}.Page(ctx, c.db, search.Page)
}

// Count counts what Search would page through.
func (c *Crons) Count(ctx context.Context, caller auth.Caller, filter Filter) (int, error) {
	return c.conditions(caller, filter).Count(ctx, c.db, "cairn.crons")
}

func (c *Crons) conditions(caller auth.Caller, filter Filter) *listing.Conditions {
	wanted := listing.VisibleTo(caller.Crons()).WithMetadata(filter.Metadata)
	if filter.AssistantID != "" {
		if id, err := c.assistants.Resolve(filter.AssistantID); err == nil {
			wanted.And("assistant_id = ?", id)
		} else {
			wanted.And("false")
		}
	}
	if filter.ThreadID != nil {
		wanted.And("thread_id = ?", *filter.ThreadID)
	}
	if filter.Enabled != nil {
		wanted.And("enabled = ?", *filter.Enabled)
	}
	return wanted
}
