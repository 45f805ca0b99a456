package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/store"
)

// What a source keeps besides threads. The API and Aegra's columns have the same names for it.

type assistant struct {
	archive.AssistantVersion
	ID        string    `json:"assistant_id"`
	UpdatedAt time.Time `json:"updated_at"`
	// Versions may lack the current one.
	Versions []archive.AssistantVersion `json:"versions"`
}

type cron struct {
	ID             string       `json:"cron_id"`
	AssistantID    string       `json:"assistant_id"`
	ThreadID       *string      `json:"thread_id"`
	UserID         string       `json:"user_id"`
	Schedule       string       `json:"schedule"`
	Timezone       string       `json:"timezone"`
	EndTime        *time.Time   `json:"end_time"`
	Enabled        *bool        `json:"enabled"`
	OnRunCompleted string       `json:"on_run_completed"`
	Payload        jsonx.Object `json:"payload"`
	Metadata       jsonx.Object `json:"metadata"`
	CreatedAt      time.Time    `json:"created_at"`
	UpdatedAt      time.Time    `json:"updated_at"`
}

type item struct {
	archive.Item
	// ttlKnown says that a nil TTLMinutes means no expiry.
	ttlKnown bool
	// owner is "" unless the source tells.
	owner string
}

// assistantID also takes a graph's id for its default assistant, as a run does.
func (i *Importer) assistantID(name string) uuid.UUID {
	if slices.Contains(i.Graphs, name) {
		return resources.DefaultAssistantID(name)
	}
	return idOf(name)
}

func (i *Importer) merge(ctx context.Context, parts []archive.Part, imported, skipped *int) error {
	stored, err := i.Archives.Merge(ctx, parts)
	if err == nil {
		*imported += stored
		*skipped += len(parts) - stored
	}
	return err
}

func (i *Importer) copyAssistants(ctx context.Context, source Source) error {
	found, err := source.assistants(ctx)
	if err != nil {
		return err
	}
	var parts []archive.Part
	for _, a := range found {
		id := i.assistantID(a.ID)
		a.Version = max(a.Version, 1)
		isDefault := id == resources.DefaultAssistantID(a.GraphID)
		if isDefault && a.Version == 1 && len(a.Versions) <= 1 {
			continue // the project's graphs have their own
		}
		if !slices.Contains(i.Graphs, a.GraphID) {
			i.say("Note: assistant %.200q is of graph %.200q, which the project lacks.", a.ID, a.GraphID)
		}
		versions := slices.DeleteFunc(a.Versions, func(v archive.AssistantVersion) bool { return v.Version == a.Version })
		versions = append(versions, a.AssistantVersion)
		for n := range versions {
			v := &versions[n]
			v.Name, v.Metadata = jsonx.CleanText(cmp.Or(v.Name, a.Name)), jsonx.Merge(v.Metadata)
			if !isDefault {
				if v.Metadata, err = i.Owners.assign(v.Metadata, a.Metadata); err != nil {
					return fmt.Errorf("%.200q: %w", a.ID, err)
				}
			}
			noteOldID(v.Metadata, "imported_assistant_id", a.ID, id)
		}
		parts = append(parts, archive.Assistant{
			ID: id, Version: a.Version, IsDefault: isDefault, CreatedAt: a.CreatedAt, UpdatedAt: a.UpdatedAt, Versions: versions,
		})
	}
	return i.merge(ctx, parts, &i.outcome.Imported.Assistants, &i.outcome.Skipped.Assistants)
}

func (i *Importer) copyCrons(ctx context.Context, source Source) error {
	found, err := source.crons(ctx)
	if err != nil {
		return err
	}
	var parts []archive.Part
	for _, c := range found {
		part, err := i.cronOf(ctx, c)
		switch {
		case errors.Is(err, errNotSelected):
		case isOwnFault(err):
			i.fail(&i.outcome.Failed.Crons, fmt.Sprintf("cron %.200q", c.ID), err)
		case err != nil:
			return fmt.Errorf("%.200q: %w", c.ID, err)
		default:
			parts = append(parts, part)
		}
	}
	return i.merge(ctx, parts, &i.outcome.Imported.Crons, &i.outcome.Skipped.Crons)
}

var errNotSelected = errors.New("its thread is not selected")

func (i *Importer) cronOf(ctx context.Context, c cron) (archive.Cron, error) {
	adopted := crons.Cron{
		AssistantID: i.assistantID(c.AssistantID), Schedule: c.Schedule, Timezone: cmp.Or(c.Timezone, c.Payload.Text("timezone")),
		EndTime: c.EndTime, Enabled: c.Enabled == nil || *c.Enabled, OnRunCompleted: c.OnRunCompleted, Payload: c.Payload,
	}
	if c.ThreadID != nil {
		if !i.selects(*c.ThreadID) {
			return archive.Cron{}, errNotSelected
		}
		adopted.ThreadID = new(idOf(*c.ThreadID))
		if _, err := i.Threads.Get(ctx, auth.System, *adopted.ThreadID); fault.Is(err, fault.NotFound) {
			return archive.Cron{}, fault.New(fault.Unsuitable, "its thread %.200q was not imported", *c.ThreadID)
		} else if err != nil {
			return archive.Cron{}, err
		}
	}
	var err error
	if adopted.Metadata, err = i.Owners.assign(c.Metadata, jsonx.Object{"user_id": jsonx.Encode(c.UserID)}); err != nil {
		return archive.Cron{}, err
	}
	if err := adopted.Adopt(i.Owners.actor(c.UserID, adopted.Metadata), time.Now()); err != nil {
		return archive.Cron{}, err
	}
	return archive.Cron{
		ID: idOf(c.ID), AssistantID: adopted.AssistantID, ThreadID: adopted.ThreadID, UserID: unlessEmpty(c.UserID),
		Schedule: c.Schedule, Timezone: unlessEmpty(adopted.Timezone), EndTime: c.EndTime, Enabled: adopted.Enabled,
		OnRunCompleted: unlessEmpty(adopted.OnRunCompleted), Payload: adopted.Payload, Metadata: adopted.Metadata,
		NextRunDate: adopted.NextRunDate, CreatedAt: c.CreatedAt, UpdatedAt: c.UpdatedAt,
	}, nil
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return new(jsonx.CleanText(text))
}

func (i *Importer) copyItems(ctx context.Context, source Source) error {
	if i.OwnStore {
		i.say("No Store items were read: the project keeps its own Store (store.path).")
		return nil
	}
	read := 0
	return source.items(ctx, func(page []item) (err error) {
		var parts []archive.Part
		for _, it := range page {
			if !it.ttlKnown && i.ItemTTL > 0 {
				it.TTLMinutes = new(i.ItemTTL.Minutes())
			}
			if err := store.Validate([]store.Op{{Kind: store.Put, Namespace: it.Namespace, Key: it.Key, Value: it.Value}}); err != nil {
				i.fail(&i.outcome.Failed.Items, fmt.Sprintf("Store item %.200q in %.200s", it.Key, jsonx.Encode(it.Namespace)), err)
				continue
			}
			if it.Namespace, err = i.Owners.namespace(it); err != nil {
				return err
			}
			parts = append(parts, it.Item)
		}
		read += len(page)
		i.progress("Store item %d", read)
		return i.merge(ctx, parts, &i.outcome.Imported.Items, &i.outcome.Skipped.Items)
	})
}
