package langgraph

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// This file keeps an answer from reaching a question that it was not meant for. Only a worker can decode
// interrupts and work out a graph's tasks, so it says which interrupts wait, and the server judges the answer.

// minIDLength is the least part of an id that counts as miscopied. A shorter key could be part of one by chance.
const minIDLength = 8

// answerRefusal has the arguments of the UnknownInterruptError that the worker is to raise.
type answerRefusal struct {
	Message      string   `json:"message"`
	InterruptIDs []string `json:"interrupt_ids"`
}

// checkAnswer takes the ids of the interrupts that wait at the run's start. It replies with those that are pending, and any refusal.
func (a *attempt) checkAnswer(ctx context.Context, sent workers.Request) error {
	var waiting []string
	if err := json.Unmarshal(sent.Args, &waiting); err != nil {
		return fmt.Errorf("read a worker's %s: %w", sent.Op, err)
	}
	verdict := struct {
		Pending []string       `json:"pending"`
		Refusal *answerRefusal `json:"refusal"`
	}{Pending: slices.Compact(append([]string{}, slices.Sorted(slices.Values(waiting))...))}

	if a.args.AnswersByID && !a.args.AtHead && len(waiting) > 0 {
		finished, err := stepHasFinished(ctx, a.host.Reader, a.args.Start.Configurable.ID)
		if err != nil {
			return err
		}
		if finished {
			verdict.Pending = []string{}
		}
	}
	// A retry is not judged again, because its first attempt may have used the answers.
	if a.args.Recovery == nil {
		verdict.Refusal = judgeAnswer(a.args.Command, verdict.Pending, a.args.StrictResume && a.args.AtHead)
	}
	sent.Answer(verdict, nil)
	return nil
}

// judgeAnswer returns nil if the command's resume value may go to the graph. With strict, something must be pending.
func judgeAnswer(command *engines.Command, pending []string, strict bool) *answerRefusal {
	keys := slices.Sorted(maps.Keys(jsonx.AsObject(command.Resume)))
	unknown := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return slices.Contains(pending, key) })
	byID := len(command.AnsweredIDs()) > 0
	switch {
	case !byID && strict && len(pending) == 0:
		return &answerRefusal{"No interrupt is pending", []string{}}
	case len(unknown) == 0:
		return nil
	case byID:
		const format = "interrupt %s is not pending: it has been answered, or was never asked. No answer was applied"
		return &answerRefusal{fmt.Sprintf(format, unknown[0]), unknown}
	case slices.ContainsFunc(keys, func(key string) bool { return looksLikeID(key, pending) }):
		// The libraries would take a map with a miscopied id for a bare answer, and hand all of it to the waiting node.
		const format = "no interrupt with the id %s is pending: copy ids exactly, and put no other key beside them. No answer was applied"
		return &answerRefusal{fmt.Sprintf(format, jsonx.Encode(unknown[0])), unknown}
	default:
		return nil
	}
}

func looksLikeID(key string, pending []string) bool {
	text := strings.ToLower(strings.TrimSpace(key))
	// A JavaScript client that uses a missing id as a key sends one of these two words.
	if text == "undefined" || text == "null" || engines.IsInterruptID(text) {
		return true
	}
	// A UUID has as many digits as an id, so dashes are overlooked only for an id that is pending.
	digits := strings.ReplaceAll(text, "-", "")
	return len(digits) >= minIDLength && slices.ContainsFunc(pending, func(id string) bool { return strings.Contains(id, digits) })
}

// stepHasFinished reports whether a run has finished a root checkpoint's step.
// With exit durability the tasks' outputs are not stored, so only the next checkpoint shows that.
func stepHasFinished(ctx context.Context, reader checkpoints.Reader, id string) (bool, error) {
	for tuple, err := range checkpoints.Each(ctx, reader, checkpoints.Query{Namespace: new("")}) {
		if err != nil || tuple.ID == id {
			return false, err
		}
		if tuple.ParentID == id && engines.StepOf(tuple.Checkpoint).Source == sourceLoop {
			return true, nil
		}
	}
	return false, nil
}

// sendStaleInterrupts replies with the stored interrupts that staleInterrupts finds, for the worker to decode.
func (a *attempt) sendStaleInterrupts(ctx context.Context, sent workers.Request) error {
	var asked struct {
		ID string `json:"id"`
		// NotOutput comes from the worker, which has checked these names against its library.
		NotOutput []string `json:"not_output"`
	}
	if err := json.Unmarshal(sent.Args, &asked); err != nil {
		return fmt.Errorf("read a worker's %s: %w", sent.Op, err)
	}
	stale, err := staleInterrupts(ctx, a.host.Reader, asked.ID, asked.NotOutput)
	if err == nil {
		var reply answer
		rows := reply.writes(stale)
		sent.Answer(rows, reply.blobs)
	}
	return err
}

// staleInterrupts returns the interrupts within a root checkpoint's step whose own task has finished, or whose subgraph
// has a newer checkpoint. The root's task keeps a copy of those. A task has finished if it wrote a channel that is not in notOutput.
func staleInterrupts(ctx context.Context, reader checkpoints.Reader, rootID string, notOutput []string) (stale []checkpoints.Write, err error) {
	inSubgraphs := jsonx.Encode(map[string]any{"parents": map[string]string{"": rootID}})
	hasNewer := map[string]bool{}
	for _, query := range []checkpoints.Query{{Namespace: new(""), ID: rootID, Limit: 1}, {Metadata: inSubgraphs}} {
		for tuple, err := range checkpoints.Each(ctx, reader, query) {
			if err != nil {
				return nil, err
			}
			finished := map[string]bool{}
			for _, write := range tuple.Writes {
				finished[write.TaskID] = finished[write.TaskID] || !slices.Contains(notOutput, write.Channel)
			}
			for _, write := range tuple.Writes {
				if write.Channel == interruptChannel && (finished[write.TaskID] || hasNewer[tuple.Namespace]) {
					stale = append(stale, write)
				}
			}
			hasNewer[tuple.Namespace] = true
		}
	}
	return stale, nil
}
