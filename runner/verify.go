package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/resources"
)

// Verification is what a check of one thread found.
type Verification struct {
	OK       bool      `json:"ok"`
	ThreadID uuid.UUID `json:"thread_id"`
	// HashesChecked is false with the project's own checkpointer. Only Load then says anything.
	HashesChecked bool `json:"hashes_checked"`
	Records       int  `json:"records"`
	Checkpoints   int  `json:"checkpoints"`
	// HeadIntact says that a run can go on from the head.
	HeadCheckpointID         *string              `json:"head_checkpoint_id"`
	HeadIntact               bool                 `json:"head_intact"`
	NewestIntactCheckpointID *string              `json:"newest_intact_checkpoint_id"`
	Damage                   []checkpoints.Damage `json:"damage"`
	DamagedCheckpointIDs     []string             `json:"damaged_checkpoint_ids"`
	// SetAside is the damage that a restore has dealt with, which does not count against OK. Both are absent if empty.
	SetAside              []checkpoints.Damage `json:"set_aside,omitempty"`
	SetAsideCheckpointIDs []string             `json:"set_aside_checkpoint_ids,omitempty"`
	// Load is null unless it was asked for, and the thread has a graph.
	Load *LoadCheck `json:"load"`
}

// LoadCheck says whether the thread's graph, as it is now, can read the head and go on from it.
type LoadCheck struct {
	OK    bool    `json:"ok"`
	Error *string `json:"error"`
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// Verify checks all that a thread has stored, without claiming it. With load, its graph reads the head too.
func (r *Runner) Verify(ctx context.Context, caller auth.Caller, id uuid.UUID, load bool) (Verification, error) {
	thread, err := r.options.Threads.Get(ctx, caller, id)
	if err != nil {
		return Verification{}, err
	}
	var report checkpoints.Report
	unhashed := checkpoints.RequireRecords(r.options.Saver, `verify, other than with "load": true`)
	if unhashed == nil {
		report, thread, err = r.verifyRecords(ctx, thread)
	} else if !load {
		err = unhashed
	}
	if err != nil {
		return Verification{}, err
	}
	found := Verification{
		OK: len(report.Damage) == 0, ThreadID: id, HashesChecked: unhashed == nil, Records: report.Records, Checkpoints: report.Checkpoints,
		HeadCheckpointID: optional(report.Head), HeadIntact: report.HeadIntact, NewestIntactCheckpointID: optional(report.NewestIntact),
		Damage: append([]checkpoints.Damage{}, report.Damage...), DamagedCheckpointIDs: append([]string{}, report.Unreadable...),
		SetAside: report.SetAside, SetAsideCheckpointIDs: report.SetAsideCheckpoints,
	}
	if load && thread.GraphID() != "" && !thread.IsPlain() {
		if found.Load, err = r.checkLoad(ctx, thread); err != nil {
			return Verification{}, err
		}
		found.OK = found.OK && found.Load.OK
	}
	if unhashed != nil {
		found.HeadIntact = found.OK
	}
	return found, nil
}

// verifyRecords looks again if the thread's row changed meanwhile: a prune or a deletion since it was read is no damage.
func (r *Runner) verifyRecords(ctx context.Context, thread resources.Thread) (checkpoints.Report, resources.Thread, error) {
	for looks := 1; ; looks++ {
		report, err := r.options.Saver.Verify(ctx, thread.Key, thread.StateRef)
		if err != nil || len(report.Damage) == 0 || looks == 3 {
			return report, thread, err
		}
		now, err := r.options.Threads.Get(ctx, auth.System, thread.ID)
		if err != nil {
			return report, thread, err
		}
		if now.Key != thread.Key {
			return report, thread, fault.New(fault.NotFound, "thread %s was deleted meanwhile", thread.ID)
		}
		if slices.Equal(now.StateRef, thread.StateRef) {
			return report, thread, nil
		}
		thread = now
	}
}

func (r *Runner) checkLoad(ctx context.Context, thread resources.Thread) (*LoadCheck, error) {
	config, err := r.graphConfig(ctx, thread)
	if err == nil {
		h := r.reading(ctx, thread)
		_, err = h.ask("read_state", config, map[string]any{"checkpoint": h.at(resources.Coordinates{}), "subgraphs": true, "require_nodes": true})
	}
	if err == nil {
		return &LoadCheck{OK: true}, nil
	}
	if _, raised := errors.AsType[*workers.Exception](err); raised || errors.Is(err, checkpoints.ErrDamaged) || fault.Is(err, fault.Unsuitable) {
		return &LoadCheck{Error: new(err.Error())}, nil
	}
	return nil, blameGraph(err, fault.Unsuitable, "the graph could not read the state")
}

// reading is a host for a thread that is not claimed, which holds its records to what its row says.
func (r *Runner) reading(ctx context.Context, thread resources.Thread) *host {
	h := r.host(ctx, thread.ID, thread.Key)
	h.reader = checkpoints.Expecting(h.reader, thread.StateRef)
	return h
}

// VerifyEach checks the selected threads, and gives each outcome to seen. A thread that is deleted meanwhile is passed over.
// So is one that cannot be read at all, as under a lost key, which the error then names.
func (r *Runner) VerifyEach(ctx context.Context, selection resources.Selection, seen func(Verification)) error {
	if err := checkpoints.RequireRecords(r.options.Saver, "verify"); err != nil {
		return err
	}
	var unchecked []error
	for after := uuid.Nil; ; {
		resting, busy, last, err := r.options.Threads.Selected(ctx, selection, after, retentionBatch)
		if after = last; err != nil || last == uuid.Nil {
			return errors.Join(append(unchecked, err)...)
		}
		for _, id := range append(resting, busy...) {
			if found, err := r.Verify(ctx, selection.Caller, id, false); err == nil {
				seen(found)
			} else if errors.Is(err, keyring.ErrMissingKey) || errors.Is(err, checkpoints.ErrDamaged) {
				unchecked = append(unchecked, fmt.Errorf("thread %s: %w", id, err))
			} else if !fault.Is(err, fault.NotFound) {
				return fmt.Errorf("thread %s: %w", id, err)
			}
		}
	}
}
