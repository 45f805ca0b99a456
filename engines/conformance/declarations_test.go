package conformance

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
)

var long = flag.Bool("long", false, "also run the cases that start a worker each; scripts/test-libraries does")

func TestDeclarationsThatStopTheStart(t *testing.T) {
	t.Parallel()
	renaming := func(old, name string) config.Upgrades {
		return config.Upgrades{RenamedNodes: map[string]string{old: name}, State: []config.Code{}}
	}
	declarations := []struct {
		name, graphID string
		upgrades      config.Upgrades
		want          []string
	}{
		{"NoSuchNode", "joined_2", renaming("approve", "nowhere"), []string{"approve", "nowhere", "no node"}},
		{"OldNodeRemains", "joined_2", renaming("side", "review"), []string{"side", "still has a node"}},
		{"NoSuchSubgraph", "nested_2", renaming("bills:ask", "confirm"), []string{"bills:ask", "no node"}},
		{"NotInThatSubgraph", "nested_2", renaming("invoices:old", "invoices"), []string{"invoices:old", "no node"}},
		{"OfAFactory", "joined_factory", renaming("approve", "nowhere"), []string{"nowhere", "no node"}},
		{"NoSuchFunction", "order_2", config.Upgrades{RenamedNodes: map[string]string{}, State: []config.Code{{Reference: "reshaping:gone", Attribute: "gone"}}}, []string{"reshaping:gone"}},
	}
	if !*long {
		declarations = declarations[:1]
	}
	for _, subject := range subjects {
		for _, declared := range declarations {
			t.Run(subject.name+"/"+declared.name, func(t *testing.T) {
				program := subject.program(t)
				program.Project.Graphs = slices.DeleteFunc(program.Project.Graphs, func(g config.Graph) bool { return g.ID != declared.graphID })
				graph := &program.Project.Graphs[0]
				graph.Upgrades = &declared.upgrades
				for i := range graph.Upgrades.State {
					graph.Upgrades.State[i].File = graph.File
				}
				pool := workers.NewPool(workers.Options{Size: 1, MaxWorkers: 1})
				defer pool.Close()
				_, err := pool.Load(t.Context(), program)
				for _, want := range append(declared.want, "cairn.upgrades."+declared.graphID) {
					if err == nil || !strings.Contains(err.Error(), want) {
						t.Errorf("error = %v, want it to mention %q", err, want)
					}
				}
			})
		}
	}
}
