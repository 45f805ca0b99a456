// Package integrity checks that threads' stored data is intact, and restores those whose data is not.
package integrity

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/resources"
)

const batchSize = 100

// Checker verifies and restores threads.
type Checker struct {
	db      *db.DB
	hosts   execution.Hosts
	threads *resources.Threads
	states  *resources.States
	editor  *resources.Editor
}

// New returns a Checker for those resources' threads.
func New(database *db.DB, all resources.Resources) *Checker {
	return &Checker{db: database, hosts: all.Hosts, threads: all.Threads, states: all.States, editor: all.Editor}
}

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

// Verify checks all that a thread has stored, without claiming it. With load, its graph reads the head too.
func (c *Checker) Verify(ctx context.Context, caller auth.Caller, id uuid.UUID, load bool) (Verification, error) {
	thread, err := c.threads.Get(ctx, caller, id)
	if err != nil {
		return Verification{}, err
	}
	var report checkpoints.Report
	unhashed := checkpoints.RequireRecords(c.hosts.Saver, `verify, other than with "load": true`)
	if unhashed == nil {
		report, thread, err = c.verifyRecords(ctx, thread)
	} else if !load {
		err = unhashed
	}
	if err != nil {
		return Verification{}, err
	}
	found := Verification{
		OK: len(report.Damage) == 0, ThreadID: id, HashesChecked: unhashed == nil, Records: report.Records, Checkpoints: report.Checkpoints,
		HeadCheckpointID: jsonx.NilIfEmpty(report.Head), HeadIntact: report.HeadIntact, NewestIntactCheckpointID: jsonx.NilIfEmpty(report.NewestIntact),
		Damage: append([]checkpoints.Damage{}, report.Damage...), DamagedCheckpointIDs: append([]string{}, report.Unreadable...),
		SetAside: report.SetAside, SetAsideCheckpointIDs: report.SetAsideCheckpoints,
	}
	if load && thread.GraphID() != "" && !thread.IsPlain() {
		if found.Load, err = c.checkLoad(ctx, thread); err != nil {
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
func (c *Checker) verifyRecords(ctx context.Context, thread execution.Thread) (checkpoints.Report, execution.Thread, error) {
	for looks := 1; ; looks++ {
		report, err := c.hosts.Saver.Verify(ctx, thread.Key, thread.StateRef)
		if err != nil || len(report.Damage) == 0 || looks == 3 {
			return report, thread, err
		}
		now, err := c.threads.Get(ctx, auth.System, thread.ID)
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

func (c *Checker) checkLoad(ctx context.Context, thread execution.Thread) (*LoadCheck, error) {
	config, err := c.states.GraphConfig(ctx, thread)
	if err == nil {
		request := engines.StateRequest{Graph: execution.GraphFor(auth.ActorOf(ctx), config), Subgraphs: true, RequireNodes: true}
		_, err = c.hosts.Engine.State(ctx, request, c.hosts.Reading(thread))
	}
	if err == nil {
		return &LoadCheck{OK: true}, nil
	}
	if _, raised := errors.AsType[*engines.Exception](err); raised || errors.Is(err, checkpoints.ErrDamaged) || fault.Is(err, fault.Unsuitable) {
		return &LoadCheck{Error: new(err.Error())}, nil
	}
	return nil, engines.AsFault(err, fault.Unsuitable, "the graph could not read the state")
}

// VerifyEach checks the selected threads, and gives each outcome to seen. A thread that is deleted meanwhile is passed over.
// So is one that cannot be read at all, as under a lost key, which the error then names.
func (c *Checker) VerifyEach(ctx context.Context, selection resources.Selection, seen func(Verification)) error {
	if err := checkpoints.RequireRecords(c.hosts.Saver, "verify"); err != nil {
		return err
	}
	var unchecked []error
	for after := uuid.Nil; ; {
		resting, busy, last, err := c.threads.Selected(ctx, selection, after, batchSize)
		if err != nil || last == uuid.Nil {
			return errors.Join(append(unchecked, err)...)
		}
		after = last
		for _, id := range append(resting, busy...) {
			if found, err := c.Verify(ctx, selection.Caller, id, false); err == nil {
				seen(found)
			} else if errors.Is(err, keyring.ErrMissingKey) || errors.Is(err, checkpoints.ErrDamaged) {
				unchecked = append(unchecked, fmt.Errorf("thread %s: %w", id, err))
			} else if !fault.Is(err, fault.NotFound) {
				return fmt.Errorf("thread %s: %w", id, err)
			}
		}
	}
}

// Restoration is the outcome of a restore.
type Restoration struct {
	// Restored is false if no checkpoint was named and the head was intact.
	Restored             bool    `json:"restored"`
	CheckpointID         *string `json:"checkpoint_id"`
	PreviousCheckpointID *string `json:"previous_checkpoint_id"`
}

// Restore makes a root checkpoint the thread's head: the named one, or with "" the newest that is intact.
// It also sets all damage aside, so that the rest of the history can be read.
func (c *Checker) Restore(ctx context.Context, caller auth.Caller, id uuid.UUID, checkpointID string) (Restoration, error) {
	if err := checkpoints.RequireRecords(c.hosts.Saver, "restore"); err != nil {
		return Restoration{}, err
	}
	var restored checkpoints.Restored
	err := c.editor.Edit(ctx, caller, id, func(ctx context.Context, edit *resources.Edit) (_ queue.Change, err error) {
		// Without its graph the thread would go on showing the state that it had.
		if edit.Thread.GraphID() != "" && !edit.Thread.IsPlain() {
			if _, err := c.states.GraphConfig(ctx, edit.Thread); err != nil {
				return resources.Untouched, err
			}
		}
		request := checkpoints.Restore{Reason: checkpoints.RestoreOnRequest, CheckpointID: checkpointID}
		if restored, err = edit.Host.Writer.Restore(ctx, request); err != nil {
			return resources.Untouched, err
		}
		// The stored state may be all that is damaged.
		if _, err := c.states.Stored(ctx, edit.Thread); err == nil && !restored.Changed {
			return resources.Untouched, nil
		}
		return queue.Change{Rendering: edit.Render(ctx), KeepStatus: !restored.Changed}, nil
	})
	if err != nil {
		return Restoration{}, err
	}
	if restored.Changed {
		execution.LogRestore(slog.With("thread_id", id), checkpoints.RestoreOnRequest, restored)
	}
	return Restoration{restored.Changed, jsonx.NilIfEmpty(restored.Head), jsonx.NilIfEmpty(restored.PreviousHead)}, nil
}
