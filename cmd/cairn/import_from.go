package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/cmd/internal/offline"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/maintenance/importer"
	"github.com/cairn-server/cairn/store"
)

// sourceFlags name another deployment to import from.
type sourceFlags struct {
	From         string   `help:"In place of an archive: the postgres:// URI of LangGraph's or Aegra's tables, or the URL of an Agent Server." placeholder:"URI"`
	Graph        string   `help:"The graph of the threads that name none. Default: the project's only graph." placeholder:"ID"`
	ThreadPrefix string   `help:"Only the threads whose id at the source begins with this." placeholder:"TEXT"`
	Owner        string   `help:"The user who gets all that has no owner at the source." placeholder:"SUBJECT"`
	OwnerKey     string   `help:"The key of metadata, or of a thread's last checkpoint's, that names the owner, such as user_id." placeholder:"KEY"`
	Header       []string `help:"A header for the source's API. It can be repeated." placeholder:"'NAME: VALUE'" sep:"none"`
	runtimeFlags
}

func (f sourceFlags) given() bool {
	return f.From+f.Graph+f.ThreadPrefix+f.Owner+f.OwnerKey+f.Python+f.Node != "" || f.Header != nil
}

func (f sourceFlags) open(ctx context.Context, p *project.Project) (importer.Source, error) {
	switch scheme, rest, _ := strings.Cut(f.From, "://"); {
	case scheme == "http", scheme == "https":
		headers := http.Header{}
		if key := p.Getenv("CAIRN_IMPORT_API_KEY"); key != "" {
			headers.Set("X-Api-Key", key)
		}
		for _, header := range f.Header {
			name, value, ok := strings.Cut(header, ":")
			if !ok {
				return nil, errors.New("--header: expected 'Name: value'")
			}
			headers.Set(strings.TrimSpace(name), strings.TrimSpace(value))
		}
		return importer.OpenServer(f.From, headers)
	case f.Header != nil:
		return nil, errors.New("--header is for a URL, not for a database")
	case scheme == "postgres", scheme == "postgresql", strings.HasPrefix(scheme, "postgresql+"): // SQLAlchemy names its driver there
		key := cmp.Or(p.Getenv("CAIRN_IMPORT_AES_KEY"), p.Getenv("LANGGRAPH_AES_KEY"))
		return importer.OpenDatabase(ctx, "postgres://"+rest, []byte(key))
	}
	return nil, errors.New("expected a URI that begins with postgres://, http:// or https://")
}

// graphs returns the project's, and the one for threads that name none.
func (f sourceFlags) graphs(p *project.Project) (all []string, chosen string, err error) {
	for _, graph := range p.Graphs {
		all = append(all, graph.ID)
	}
	switch {
	case f.Graph == "" && len(all) == 1:
		return all, all[0], nil
	case f.Graph != "" && !slices.Contains(all, f.Graph):
		return nil, "", fmt.Errorf("--graph: %s has no graph %q, only %s", p.File, f.Graph, strings.Join(all, ", "))
	}
	return all, f.Graph, nil
}

func (c *importCommand) fromSource(ctx context.Context) error {
	if c.From == "" {
		return errors.New("--graph, --thread-prefix, --owner, --owner-key, --header, --python and --node go with --from")
	} else if c.File != standardStream {
		return errors.New("give an archive or --from, not both")
	}
	p, err := c.load()
	if err != nil {
		return err
	}
	if p.Checkpointer.Path != nil {
		return fmt.Errorf("%s: checkpointer.path: the project keeps its checkpoints itself, so there is nowhere to import them to", p.File)
	}
	job := &importer.Importer{ThreadPrefix: c.ThreadPrefix, OwnStore: p.Store.Path != nil, ItemTTL: p.Store.TTL.Default, Log: os.Stderr}
	job.Owners = importer.Owners{
		Key: c.OwnerKey, Default: c.Owner, Builtin: p.Settings.Auth.Builtin(), Custom: p.Auth.Path != nil,
		Sharing: store.Sharing{Writable: p.Settings.Auth.Shared, ReadOnly: p.Settings.Auth.SharedReadOnly},
	}
	if job.Graphs, job.Graph, err = c.graphs(p); err != nil {
		return err
	}
	source, err := c.open(ctx, p)
	if err != nil {
		return fmt.Errorf("--from: %w", err)
	}
	defer source.Close()
	program, err := p.FindProgram(ctx, c.runtimes())
	if err != nil {
		return err
	}
	data, err := offline.Open(ctx, p, true)
	if err != nil {
		return err
	}
	defer data.Close()
	return data.WithGraphs(ctx, &program, func(s wiring.Services) error {
		job.Resources, job.Archives = s.Resources, s.Archives
		fmt.Fprintln(os.Stderr, source.Limits())
		done, err := job.Run(ctx, source)
		describeImport(done, p)
		switch {
		case ctx.Err() != nil:
			return errors.New("stopped; run it again to go on")
		case err != nil:
			return fmt.Errorf("%w; run it again to go on", err)
		case done.Failed != archive.Counts{}:
			return fmt.Errorf("not imported, for the reasons above: %s", describeCounts(done.Failed))
		}
		return nil
	})
}

func describeImport(done importer.Outcome, p *project.Project) {
	fmt.Fprintf(os.Stderr, "Imported and verified %s.\n", describeCounts(done.Imported))
	if done.Skipped != (archive.Counts{}) {
		fmt.Fprintf(os.Stderr, "Up to date already: %s.\n", describeCounts(done.Skipped))
	}
	fmt.Fprintf(os.Stderr, "Threads' state: %d bytes at the source, %d bytes in Cairn, in %d checkpoints.\n", done.SourceBytes, done.StoredBytes, done.Checkpoints)
	if done.Imported.Crons > 0 {
		fmt.Fprintln(os.Stderr, "Enabled crons fire once Cairn serves. Stop the old server first, or both will fire them.")
	}
	if done.Imported.Items > 0 && p.Store.Index != nil {
		fmt.Fprintln(os.Stderr, "Run `cairn reindex` to embed the Store's items.")
	}
}
