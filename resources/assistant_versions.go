package resources

import (
	"context"
	"fmt"
	"maps"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/listing"
)

// AssistantPatch changes what it names. Metadata is merged; the rest is replaced.
type AssistantPatch struct {
	GraphID     *string      `json:"graph_id"`
	Name        *string      `json:"name"`
	Description *string      `json:"description"`
	Config      jsonx.Object `json:"config"`
	Context     jsonx.Object `json:"context"`
	Metadata    jsonx.Object `json:"metadata"`
}

// Check implements decode.Checker.
func (p *AssistantPatch) Check() error { return checkConfig(p.Config) }

func (p *AssistantPatch) applyTo(a Assistant) Assistant {
	if p.GraphID != nil {
		a.GraphID = *p.GraphID
	}
	if p.Name != nil {
		a.Name = jsonx.CleanText(*p.Name)
	}
	if p.Description != nil {
		a.Description = cleanOptional(p.Description)
	}
	config := jsonx.Merge(p.Config)
	// If configurable and the context hold the same settings, a patch of either replaces both.
	if current := a.Config["configurable"]; isOneSetOfSettings(jsonx.AsObject(current), a.Context) {
		switch patched := jsonx.AsObject(config["configurable"]); {
		case len(patched) > 0 && maps.EqualFunc(patched, a.Context, jsonx.Same):
			// The client sent back the copy of the context that it was shown. Stored as configurable, its secrets would reach checkpoint metadata.
			delete(config, "configurable")
		case len(patched) > 0:
			a.Context = nil
		case config["configurable"] == nil && p.Context == nil && len(a.Context) == 0 && current != nil:
			config["configurable"] = current // it is also the context, which the patch does not name
		}
		if p.Context != nil {
			delete(a.Config, "configurable")
		}
	}
	if p.Config != nil {
		a.Config = config
	}
	if p.Context != nil {
		a.Context = p.Context
	}
	a.Metadata = jsonx.Merge(a.Metadata, p.Metadata)
	return a
}

// Update makes a new version, numbered after the highest so far.
func (a *Assistants) Update(ctx context.Context, caller auth.Caller, id string, patch AssistantPatch) (updated Assistant, err error) {
	if patch.GraphID != nil {
		if err := a.graphs.RequireDeployed(*patch.GraphID); err != nil {
			return updated, err
		}
	}
	const query = `
		WITH written AS (
			UPDATE cairn.assistants SET
				version = (SELECT max(version) + 1 FROM cairn.assistant_versions WHERE assistant_id = $1),
				graph_id = $2, name = $3, description = $4, config = $5, context = $6, metadata = $7, metadata_index = $8,
				encryption_context = $9, updated_at = now()
			WHERE assistant_id = $1 RETURNING *
		), kept AS (` + keepVersion + `)
		SELECT ` + assistantColumns + ` FROM written`
	err = a.db.Tx(ctx, func(tx db.Querier) error {
		current, err := a.get(ctx, tx, caller, id, " FOR NO KEY UPDATE")
		if err != nil {
			return err
		}
		stored, err := db.One(ctx, tx, pgx.RowTo[keyring.Context], `SELECT encryption_context FROM cairn.assistants WHERE assistant_id = $1`, current.ID)
		if err != nil {
			return err
		}
		ctx := keyring.WithFallback(ctx, stored)
		next := patch.applyTo(current)
		updated, err = db.One(ctx, tx, scanAssistant, query, next.ID, next.GraphID, next.Name, next.Description,
			db.Secret(next.Config.JSON()), db.Secret(next.Context.JSON()), db.Metadata(keyring.Assistant, next.Metadata), db.DocumentIndex, keyring.ContextOf(ctx))
		return err
	})
	return updated, err
}

// VersionSearch is a page of an assistant's versions.
type VersionSearch struct {
	listing.Page
	Metadata jsonx.Object `json:"metadata"`
}

// Versions lists them, highest first.
func (a *Assistants) Versions(ctx context.Context, caller auth.Caller, id string, search VersionSearch) (listing.Rows[Assistant], error) {
	assistant, err := a.Get(ctx, caller, id)
	if err != nil {
		return listing.Rows[Assistant]{}, err
	}
	const versions = `(SELECT *, created_at AS updated_at FROM cairn.assistant_versions) v`
	return listing.Query[Assistant]{
		Select: `SELECT ` + assistantColumns + ` FROM ` + versions, Scan: scanAssistant,
		Conditions: listing.VisibleTo(nil).And("assistant_id = ?", assistant.ID).WithMetadata(search.Metadata),
		Direction:  "desc", OrderBy: []string{"version"},
	}.Page(ctx, a.db, search.Page)
}

// SetLatest makes an earlier version the current one.
func (a *Assistants) SetLatest(ctx context.Context, caller auth.Caller, id string, version int) (updated Assistant, err error) {
	const query = `
		UPDATE cairn.assistants SET updated_at = now(), (version, graph_id, name, description, config, context, metadata, metadata_index) =
			(SELECT version, graph_id, name, description, config, context, metadata, metadata_index
			 FROM cairn.assistant_versions WHERE assistant_id = $1 AND version = $2)
		WHERE assistant_id = $1 AND EXISTS (SELECT FROM cairn.assistant_versions WHERE assistant_id = $1 AND version = $2)
		RETURNING ` + assistantColumns
	err = a.db.Tx(ctx, func(tx db.Querier) error {
		current, err := a.get(ctx, tx, caller, id, " FOR NO KEY UPDATE")
		if err != nil {
			return err
		}
		updated, err = db.One(ctx, tx, scanAssistant, query, current.ID, version)
		return execution.OrNotFound(err, "version", fmt.Sprintf("%d of assistant %s", version, id))
	})
	return updated, err
}
