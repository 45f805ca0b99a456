package check

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/words"
)

const (
	shownIDs  = 5
	maxDetail = 400
)

// String is the report for a person. It shows only the first ids of each problem.
func (r Report) String() string {
	var out strings.Builder
	for _, problem := range r.Problems {
		writeProblem(&out, problem)
	}
	for _, notice := range r.Notices {
		out.WriteString("Notice for ")
		writeProblem(&out, notice)
	}
	for _, part := range r.Unchecked {
		const format = "%s of graph %q: not checked within the node %q, whose function chooses a graph as it runs\n"
		fmt.Fprintf(&out, format, counted(len(part.IDs), "thread"), part.GraphID, part.Node)
		writeIDs(&out, part.IDs)
	}
	if r.Declaration != nil {
		text, _ := json.MarshalIndent(r.Declaration, "", "  ")
		fmt.Fprintf(&out, "Add this to langgraph.json, and check again:\n\n%s\n\n", text)
	}

	c := r.Checked
	fmt.Fprintf(&out, "Checked %s, %d at rest, %s, %s and %s.\n", counted(c.Waiting, "waiting or running thread"), c.Resting,
		counted(c.Assistants, "assistant"), counted(c.Crons, "cron"), counted(c.Runs, "unfinished run"))
	if c.Skipped > 0 {
		fmt.Fprintf(&out, "Left out %s at rest; --all checks those too.\n", counted(c.Skipped, "more thread"))
	}
	var affected []string
	for _, kind := range kindOrder {
		if r.Affected[kind] > 0 {
			affected = append(affected, counted(r.Affected[kind], string(kind)))
		}
	}
	if r.OK && len(r.Notices) > 0 {
		return out.String() + "Found nothing that is sure to break, but see " + counted(len(r.Notices), "notice") + " above.\n"
	}
	if r.OK {
		return out.String() + "Found nothing that would break.\n"
	}
	return out.String() + "This code would break " + strings.Join(affected, ", ") + ".\n"
}

func writeProblem(out *strings.Builder, problem Problem) {
	where := fmt.Sprintf("graph %q", problem.GraphID)
	if problem.Subgraph != "" {
		where += fmt.Sprintf(", subgraph %q", problem.Subgraph)
	}
	fmt.Fprintf(out, "%s of %s: %s\n", counted(len(problem.IDs), string(problem.Kind)), where, problem.Summary)
	if detail := strings.Join(strings.Fields(problem.Detail), " "); detail != "" {
		fmt.Fprintf(out, "  Detail: %.*s\n", maxDetail, detail)
	}
	if problem.Silent {
		out.WriteString("  A run would report no error.\n")
	}
	fmt.Fprintf(out, "  %s\n", problem.Advice)
	writeIDs(out, problem.IDs)
}

func writeIDs(out *strings.Builder, ids []uuid.UUID) {
	for _, id := range ids[:min(len(ids), shownIDs)] {
		fmt.Fprintf(out, "    %s\n", id)
	}
	if len(ids) > shownIDs {
		fmt.Fprintf(out, "    and %d more, which --json lists\n", len(ids)-shownIDs)
	}
	out.WriteString("\n")
}

func counted(count int, noun string) string { return words.Count(count, noun, noun+"s") }
