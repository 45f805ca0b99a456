package check

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/config"
)

func graphOf(string) *config.Graph { return &config.Graph{} }

func found(cause engines.Cause, name string, candidates ...string) engines.Checked {
	return engines.Checked{Findings: []engines.Finding{{Cause: cause, Name: name, Candidates: candidates}}}
}

func TestNotices(t *testing.T) {
	t.Parallel()
	renamed := engines.Checked{Renamed: []engines.Rename{{Old: "approve", New: "pay"}}}
	ran := func(nodes ...string) engines.Checked {
		return engines.Checked{Distinct: map[string][]string{"": nodes}}
	}
	for name, c := range map[string]struct {
		threads []engines.Checked
		want    []engines.Cause
	}{
		"a carried key":             {[]engines.Checked{found(engines.CarriedKey, "cents")}, []engines.Cause{engines.CarriedKey}},
		"a key that no thread has":  {[]engines.Checked{found(engines.UnsetKey, "cents")}, []engines.Cause{engines.UnsetKey}},
		"a key that another has":    {[]engines.Checked{found(engines.UnsetKey, "cents"), {Names: map[string][]string{"": {"cents"}}}}, nil},
		"both names in one thread":  {[]engines.Checked{renamed, ran("approve", "pay")}, []engines.Cause{engines.DoubtfulRename}},
		"both names in two threads": {[]engines.Checked{renamed, ran("approve"), ran("pay")}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tally := newTally()
			for _, checked := range c.threads {
				tally.add(Thread, "agent", uuid.New(), checked)
			}
			report := tally.report(graphOf)
			var got []engines.Cause
			for _, notice := range report.Notices {
				got = append(got, notice.Cause)
			}
			if !slices.Equal(got, c.want) || strings.Count(report.String(), "Notice for 1 thread") != len(c.want) {
				t.Errorf("want the notices %v, got:\n%s", c.want, report)
			}
			if !report.OK || report.Affected[Thread] != 0 || report.Declaration != nil {
				t.Errorf("a notice counts as a problem:\n%s", report)
			}
		})
	}
}

func TestABreakpointSharesTheNewNameOfItsNode(t *testing.T) {
	t.Parallel()
	tally := newTally()
	tally.add(Thread, "agent", uuid.New(), found(engines.MissingNode, "approve", "review"))
	tally.add(Cron, "agent", uuid.New(), found(engines.LostBreakpoint, "approve", "pay", "review"))
	report := tally.report(graphOf)
	for _, problem := range report.Problems {
		if got := problem.Declaration.Cairn.Upgrades["agent"].RenamedNodes; !maps.Equal(got, map[string]string{"approve": "review"}) {
			t.Errorf("the %s's declaration is %v", problem.Kind, got)
		}
	}
	if len(report.Problems) != 2 {
		t.Errorf("want two problems, got:\n%s", report)
	}
}
