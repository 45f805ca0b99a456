package resources

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/execution/releases"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/listing"
)

// graphNamespace derives default assistants' ids, the same as on every Agent Server.
var graphNamespace = uuid.MustParse("6ba7b821-9dad-11d1-80b4-00c04fd430c8")

// Assistant is a graph with a configuration.
type Assistant struct {
	ID          uuid.UUID
	Version     int
	GraphID     string
	Name        string
	Description *string
	// Config and Context are as given. Where only one has settings, it stands for both.
	Config, Context, Metadata jsonx.Object
	CreatedAt, UpdatedAt      time.Time
}

const assistantColumns = `assistant_id, version, graph_id, name, description,
	config::text AS secret_config, context::text AS secret_context, metadata AS document_metadata, created_at, updated_at`

var scanAssistant = pgx.RowToStructByPos[Assistant]

// Mirrored returns the config and the context that clients see: where only one has settings, both show them.
func (a Assistant) Mirrored() (config, context jsonx.Object) {
	config = a.Config
	settings := mirror(jsonx.AsObject(a.Config["configurable"]), a.Context)
	if len(settings.configurable) > 0 {
		config = jsonx.Merge(config, jsonx.Object{"configurable": settings.configurable.JSON()})
	}
	return config, settings.context
}

// Graph is an entry of langgraph.json.
type Graph struct {
	ID, Name, Description string
	// Config is that of the default assistant, whose context is the member "context". Nil leaves both as they are.
	Config jsonx.Object
}

// Assistants keeps assistants and their versions.
type Assistants struct {
	db      *db.DB
	graphs  *queue.Graphs
	queue   *queue.Queue
	hosts   execution.Hosts
	threads *Threads
}

// SetGraphs tells all replicas which release and graphs this one has, and gives each graph its default assistant. With "" the release is named after the code.
// The default assistants of other graphs stay, because another replica may have the graph, or a later deploy bring it back.
func (a *Assistants) SetGraphs(ctx context.Context, release string, graphs []Graph) error {
	ids := []string{}
	var names, descriptions, fingerprints []string
	var assistantIDs []uuid.UUID
	for _, graph := range graphs {
		ids, assistantIDs = append(ids, graph.ID), append(assistantIDs, DefaultAssistantID(graph.ID))
		fingerprints = append(fingerprints, a.hosts.Engine.Code(graph.ID).Fingerprint)
		names, descriptions = append(names, jsonx.CleanText(graph.Name)), append(descriptions, jsonx.CleanText(graph.Description))
	}
	// A default that somebody has edited keeps the name they gave it.
	const query = `
		WITH written AS (
			INSERT INTO cairn.assistants AS a (assistant_id, version, graph_id, name, description, config, context, metadata, metadata_index, is_default)
			SELECT id, 1, graph_id, name, nullif(description, ''), '{}', '{}', '{"created_by":"system"}', '{"created_by":"system"}', true
			FROM unnest($1::uuid[], $2::text[], $3::text[], $4::text[]) g (id, graph_id, name, description) ORDER BY id
			ON CONFLICT (assistant_id) DO UPDATE SET name = excluded.name, description = excluded.description, updated_at = now()
			WHERE a.is_default AND a.version = 1 AND (a.name, a.description) IS DISTINCT FROM (excluded.name, excluded.description)
			RETURNING *
		)` + keepVersion + ` ON CONFLICT (assistant_id, version) DO UPDATE SET name = excluded.name, description = excluded.description`
	err := a.db.Tx(ctx, func(tx db.Querier) error {
		if _, err := tx.Exec(ctx, query, assistantIDs, ids, names, descriptions); err != nil {
			return err
		}
		for _, graph := range graphs {
			if err := configureDefault(ctx, tx, graph); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("create the default assistants: %w", err)
	}
	a.graphs.SetLocal(queue.Code{Release: cmp.Or(release, releases.NameOf(fingerprints)), Graphs: ids, Fingerprints: fingerprints})
	return a.graphs.Share(ctx)
}

// configureDefault gives a graph's default assistant its config and context, unless somebody has edited it.
// The upsert in SetGraphs has locked its row.
func configureDefault(ctx context.Context, tx db.Querier, graph Graph) error {
	const (
		unedited = `SELECT ` + assistantColumns + ` FROM cairn.assistants WHERE assistant_id = $1 AND is_default
			AND NOT EXISTS (SELECT FROM cairn.assistant_versions WHERE assistant_id = $1 AND version > 1)`
		update = `
			WITH kept AS (UPDATE cairn.assistant_versions SET config = $2, context = $3 WHERE assistant_id = $1)
			UPDATE cairn.assistants SET config = $2, context = $3, updated_at = now() WHERE assistant_id = $1`
	)
	if graph.Config == nil {
		return nil
	}
	id, config, settings := DefaultAssistantID(graph.ID), jsonx.Merge(graph.Config), jsonx.AsObject(graph.Config["context"]).JSON()
	delete(config, "context")
	found, err := db.All(ctx, tx, scanAssistant, unedited, id)
	if err != nil || len(found) == 0 || bytes.Equal(found[0].Config.JSON(), config.JSON()) && bytes.Equal(found[0].Context.JSON(), settings) {
		return err
	}
	_, err = tx.Exec(ctx, update, id, db.Secret(config.JSON()), db.Secret(settings))
	return err
}

// keepVersion records the rows of a query named written as versions.
const keepVersion = `
	INSERT INTO cairn.assistant_versions (assistant_id, version, graph_id, name, description, config, context, metadata, metadata_index)
	SELECT assistant_id, version, graph_id, name, description, config, context, metadata, metadata_index FROM written`

// DefaultAssistantID is the id of the assistant that a graph gets by itself.
func DefaultAssistantID(graphID string) uuid.UUID {
	return uuid.NewSHA1(graphNamespace, []byte(graphID))
}

// Resolve takes an assistant's id or a graph's, and returns the assistant's id.
func (a *Assistants) Resolve(id string) (uuid.UUID, error) {
	unknown := a.graphs.RequireDeployed(id)
	if unknown == nil {
		return DefaultAssistantID(id), nil
	}
	parsed, err := uuid.Parse(id)
	if err != nil {
		return uuid.Nil, fault.New(fault.NotFound, "assistant_id is not a UUID, and %w", unknown)
	}
	return parsed, nil
}

// Get takes an assistant's id or a graph's.
func (a *Assistants) Get(ctx context.Context, caller auth.Caller, id string) (Assistant, error) {
	return a.get(ctx, a.db, caller, id, "")
}

func (a *Assistants) get(ctx context.Context, q db.Querier, caller auth.Caller, id, lock string) (Assistant, error) {
	resolved, err := a.Resolve(id)
	if err != nil {
		return Assistant{}, err
	}
	c := listing.VisibleTo(caller.Assistants()).And("assistant_id = ?", resolved)
	assistant, err := db.One(ctx, q, scanAssistant, `SELECT `+assistantColumns+` FROM cairn.assistants`+c.Where()+lock, c.Args...)
	return assistant, execution.OrNotFound(err, "assistant", id)
}

// NewAssistant is a request to create one.
type NewAssistant struct {
	ID          *uuid.UUID   `json:"assistant_id"`
	GraphID     string       `json:"graph_id" validate:"required"`
	Name        string       `json:"name" default:"Untitled"`
	Description *string      `json:"description"`
	Config      jsonx.Object `json:"config"`
	Context     jsonx.Object `json:"context"`
	Metadata    jsonx.Object `json:"metadata"`
	IfExists    string       `json:"if_exists" default:"raise" enums:"raise,do_nothing"`
}

// Check implements decode.Checker.
func (n *NewAssistant) Check() error { return checkConfig(n.Config) }

// Create makes an assistant and its first version.
func (a *Assistants) Create(ctx context.Context, caller auth.Caller, request NewAssistant) (created Assistant, err error) {
	if err := a.graphs.RequireDeployed(request.GraphID); err != nil {
		return created, err
	}
	id := uuid.New()
	if request.ID != nil {
		id = *request.ID
	}
	const query = `
		WITH written AS (
			INSERT INTO cairn.assistants (assistant_id, version, graph_id, name, description, config, context, metadata, metadata_index, encryption_context)
			VALUES ($1, 1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING RETURNING *
		), kept AS (` + keepVersion + `)
		SELECT ` + assistantColumns + ` FROM written`
	err = a.db.Tx(ctx, func(tx db.Querier) error {
		created, err = db.One(ctx, tx, scanAssistant, query, id, request.GraphID, jsonx.CleanText(request.Name), cleanOptional(request.Description),
			db.Secret(request.Config.JSON()), db.Secret(request.Context.JSON()), db.Metadata(keyring.Assistant, request.Metadata), db.DocumentIndex, keyring.ContextOf(ctx))
		if !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
		if request.IfExists == "do_nothing" {
			if created, err = a.get(ctx, tx, caller, id.String(), ""); !fault.Is(err, fault.NotFound) {
				return err
			}
		}
		return fault.New(fault.Conflict, "assistant_id: assistant %s already exists", id)
	})
	return created, err
}

func cleanOptional(text *string) *string {
	if text == nil {
		return nil
	}
	return new(jsonx.CleanText(*text))
}

// AssistantFilter selects assistants.
type AssistantFilter struct {
	GraphID string `json:"graph_id"`
	// Name matches a substring, in any case.
	Name string `json:"name"`
	// Metadata matches by JSON containment.
	Metadata jsonx.Object `json:"metadata"`
}

// AssistantSearch is a page of assistants.
type AssistantSearch struct {
	AssistantFilter
	listing.Page
	SortBy    string   `json:"sort_by" default:"created_at" enums:"assistant_id,graph_id,name,created_at,updated_at"`
	SortOrder string   `json:"sort_order" default:"desc" enums:"asc,desc"`
	Select    []string `json:"select" enums:"assistant_id,graph_id,name,description,version,config,context,metadata,created_at,updated_at"`
}

// conditions hides the default assistants of graphs that no replica has, because clients take those for the list of graphs.
func (f AssistantFilter) conditions(caller auth.Caller, graphs []string) *listing.Conditions {
	c := listing.VisibleTo(caller.Assistants()).WithMetadata(f.Metadata).And("(NOT is_default OR graph_id = ANY(?))", graphs)
	if f.GraphID != "" {
		c.And("graph_id = ?", jsonx.CleanText(f.GraphID))
	}
	if f.Name != "" {
		c.And("strpos(lower(name), lower(?)) > 0", jsonx.CleanText(f.Name))
	}
	return c
}

// Search returns a page, and whether another follows.
func (a *Assistants) Search(ctx context.Context, caller auth.Caller, search AssistantSearch) ([]Assistant, bool, error) {
	rows, err := a.List(ctx, caller, search)
	if err != nil {
		return nil, false, err
	}
	found, err := rows.Collect()
	return found, rows.More, err
}

// List is Search for a page that is read as it is consumed.
func (a *Assistants) List(ctx context.Context, caller auth.Caller, search AssistantSearch) (listing.Rows[Assistant], error) {
	return listing.Query[Assistant]{
		Select: `SELECT ` + assistantColumns + ` FROM cairn.assistants`, Scan: scanAssistant,
		Conditions: search.conditions(caller, a.graphs.Deployed()), Direction: search.SortOrder, OrderBy: []string{search.SortBy, "assistant_id"},
	}.Page(ctx, a.db, search.Page)
}

// Count counts what Search would page through.
func (a *Assistants) Count(ctx context.Context, caller auth.Caller, filter AssistantFilter) (int, error) {
	return filter.conditions(caller, a.graphs.Deployed()).Count(ctx, a.db, "cairn.assistants")
}

// IsDefault takes an assistant's id or a graph's, and reports whether it is that of a graph's default assistant.
func (a *Assistants) IsDefault(id string) bool {
	resolved, err := a.Resolve(id)
	return err == nil && slices.ContainsFunc(a.graphs.Deployed(), func(graph string) bool { return DefaultAssistantID(graph) == resolved })
}

// HasGraph reports whether this replica has the assistant's graph.
func (a *Assistants) HasGraph(assistant Assistant) bool { return a.graphs.Has(assistant.GraphID) }

// Describe has an assistant's graph draw itself or give its schemas. It fills in the request's Graph.
func (a *Assistants) Describe(ctx context.Context, assistant Assistant, request engines.DescribeRequest) (engines.Description, error) {
	if err := a.graphs.RequireLocal(assistant.GraphID); err != nil {
		return engines.Description{}, err
	}
	request.Graph = execution.GraphFor(auth.ActorOf(ctx), assistant.GraphConfig())
	description, err := a.hosts.Engine.Describe(ctx, request, a.hosts.Reading(execution.Thread{}))
	return description, engines.AsFault(err, fault.Unsuitable, "the graph could not describe itself")
}

// Delete removes an assistant with its versions, stops its runs and, if asked, removes its threads.
func (a *Assistants) Delete(ctx context.Context, caller auth.Caller, id string, threadsToo bool) error {
	deleted, err := a.Resolve(id)
	if err != nil {
		return err
	}
	// The row is not read, so that it can be deleted without its key.
	c := listing.VisibleTo(caller.Assistants()).And("assistant_id = ?", deleted)
	err = a.db.Tx(ctx, func(tx db.Querier) error {
		_, err := db.One(ctx, tx, pgx.RowTo[uuid.UUID], `DELETE FROM cairn.assistants`+c.Where()+` RETURNING assistant_id`, c.Args...)
		return execution.OrNotFound(err, "assistant", id)
	})
	if err != nil {
		return err
	}
	// The assistant is gone, so a client that hangs up now could not ask again.
	ctx = context.WithoutCancel(ctx)
	cancellation := queue.Cancellation{Action: queue.CancelInterrupt, Reason: "its assistant was deleted", Assistant: deleted}
	if err := a.queue.CancelEverywhere(ctx, auth.System, cancellation); err != nil || !threadsToo {
		return err
	}
	return a.threads.deleteOfAssistant(ctx, caller, deleted)
}
