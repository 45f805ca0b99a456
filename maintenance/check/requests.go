package check

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// request is an assistant, a cron or a run, as the run that it would lead to.
type request struct {
	id        uuid.UUID
	kwargs    execution.Kwargs
	stateless bool
}

func (c *checker) checkRequests(ctx context.Context, kind Kind, query string, scan pgx.RowToFunc[request]) error {
	return eachPage(ctx, c.DB, query, scan, func(r request) uuid.UUID { return r.id }, func(page []request) error {
		return forEach(ctx, c.Concurrency, page, func(ctx context.Context, r request) error {
			graphID := r.kwargs.GraphID()
			// A default assistant is meant to go with its graph.
			if !c.covers(graphID) || c.graph(graphID) == nil && r.id == resources.DefaultAssistantID(graphID) {
				return nil
			}
			checked, err := c.checkRequest(ctx, kind, r)
			if err != nil {
				return fmt.Errorf("check %s %s: %w", kind, r.id, err)
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			c.tally.add(kind, graphID, r.id, checked)
			return nil
		})
	})
}

func (c *checker) checkRequest(ctx context.Context, kind Kind, r request) (checked engines.Checked, err error) {
	graph := c.graph(r.kwargs.GraphID())
	if graph == nil {
		return missingGraph, nil
	}
	planned := engines.PlannedRun{
		Graph: execution.GraphFor(r.kwargs.Actor, engines.FromHead(r.kwargs.Config)), Context: r.kwargs.Context,
		Input: r.kwargs.Input, Command: r.kwargs.Command, Partial: kind == Assistant, Stateless: r.stateless,
		InterruptBefore: r.kwargs.InterruptBefore, InterruptAfter: r.kwargs.InterruptAfter,
	}
	if graph.Upgrades != nil {
		planned.RenamedNodes = graph.Upgrades.RenamedNodes
	}
	host := engines.Host{Reader: c.Resources.Hosts.Saver.Reader(0), Store: c.Resources.Hosts.Store, Threads: c.Resources.Hosts.Threads}
	if checked.Findings, err = c.engine.CheckRequest(auth.WithActor(ctx, r.kwargs.Actor), planned, host); err != nil {
		return checked, err
	}
	ignored := func(found engines.Finding) bool { return found.Cause == engines.IgnoredInput }
	others := slices.DeleteFunc(slices.Clone(checked.Findings), ignored)
	if kind == Run && len(checked.Findings)-len(others) < len(jsonx.AsObject(r.kwargs.Input)) {
		// Frontends send keys that no graph ever had. Only an input of which nothing would be left is a sign of a change.
		checked.Findings = others
	}
	if kind == Assistant {
		// A factory may need what only a run brings, such as its user. The threads and crons show whether it works.
		checked.Findings = slices.DeleteFunc(checked.Findings, func(found engines.Finding) bool { return found.Cause == engines.FailedFactory })
	}
	return checked, nil
}

// assistantColumns selects what scanAssistant reads, from a table named a.
const assistantColumns = `a.assistant_id, a.graph_id, a.config::text AS secret_config, a.context::text AS secret_context,
	a.is_default AND NOT EXISTS (SELECT FROM cairn.assistant_versions v WHERE v.assistant_id = a.assistant_id AND v.version > 1)`

// scanAssistant gives a default assistant that nobody has edited the settings that the deploy will give it.
func (c *checker) scanAssistant(row pgx.CollectableRow, further ...any) (a resources.Assistant, err error) {
	var unedited bool
	err = row.Scan(append([]any{&a.ID, &a.GraphID, &a.Config, &a.Context, &unedited}, further...)...)
	if graph := c.graph(a.GraphID); unedited && graph != nil && graph.DefaultConfig != nil {
		a.Config = jsonx.AsObject(graph.DefaultConfig)
		a.Context = jsonx.AsObject(a.Config["context"])
		delete(a.Config, "context")
	}
	return a, err
}

func (c *checker) checkAssistants(ctx context.Context) error {
	query := `SELECT ` + assistantColumns + ` FROM cairn.assistants a WHERE ` + pageBy("a.assistant_id")
	return c.checkRequests(ctx, Assistant, query, func(row pgx.CollectableRow) (request, error) {
		assistant, err := c.scanAssistant(row)
		_, settings := assistant.Mirrored()
		return request{id: assistant.ID, kwargs: execution.Kwargs{Config: assistant.GraphConfig(), Context: settings}}, err
	})
}

// checkCrons includes those that are disabled, but not those that have ended.
func (c *checker) checkCrons(ctx context.Context) error {
	query := `
		SELECT ` + assistantColumns + `, c.cron_id, c.thread_id, coalesce(c.user_id, ''), c.payload::text AS secret_payload, c.metadata AS document_metadata
		FROM cairn.crons c JOIN cairn.assistants a USING (assistant_id) WHERE coalesce(c.end_time > now(), true) AND ` + pageBy("c.cron_id")
	return c.checkRequests(ctx, Cron, query, func(row pgx.CollectableRow) (request, error) {
		var cron crons.Cron
		assistant, err := c.scanAssistant(row, &cron.ID, &cron.ThreadID, &cron.UserID, &cron.Payload, &cron.Metadata)
		if err != nil {
			return request{}, err
		}
		kwargs, err := cron.Preview(assistant)
		return request{cron.ID, kwargs, cron.ThreadID == nil}, err
	})
}

// checkRuns includes running ones, which new code may have to go on with. Those have used their input.
func (c *checker) checkRuns(ctx context.Context) error {
	query := `SELECT run_id, kwargs::text AS secret_kwargs, started_at IS NOT NULL FROM cairn.runs WHERE ` + execution.IsActive + ` AND ` + pageBy("run_id")
	return c.checkRequests(ctx, Run, query, func(row pgx.CollectableRow) (r request, err error) {
		var started bool
		if err = row.Scan(&r.id, &r.kwargs, &started); started {
			r.kwargs.Input, r.kwargs.Command = nil, nil
		}
		r.stateless = r.kwargs.Temporary
		return r, err
	})
}
