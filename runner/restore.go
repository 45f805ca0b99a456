package runner

import (
	"context"
	"log/slog"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/metrics"
	"github.com/cairn-server/cairn/resources"
)

// The classes of a run's error that the server acts on.
const (
	classDamaged     = resources.DamagedState
	classMissingNode = "MissingNodeError"
	classOutdated    = "OutdatedState"
)

var restores = metrics.Counter("restores_total", "Threads whose head was restored, by reason.", "reason")

// Restoration is the outcome of a restore.
type Restoration struct {
	// Restored is false if no checkpoint was named and the head was intact.
	Restored             bool    `json:"restored"`
	CheckpointID         *string `json:"checkpoint_id"`
	PreviousCheckpointID *string `json:"previous_checkpoint_id"`
}

// Restore makes a root checkpoint the thread's head: the named one, or with "" the newest that is intact.
// It also sets all damage aside, so that the rest of the history can be read.
func (r *Runner) Restore(ctx context.Context, caller auth.Caller, id uuid.UUID, checkpointID string) (Restoration, error) {
	if err := checkpoints.RequireRecords(r.options.Saver, "restore"); err != nil {
		return Restoration{}, err
	}
	var restored checkpoints.Restored
	err := r.change(ctx, caller, id, func(claimed *claimedThread) (_ resources.Change, err error) {
		// Without its graph the thread would go on showing the state that it had.
		if claimed.thread.GraphID() != "" && !claimed.thread.IsPlain() {
			if _, err := r.graphConfig(claimed.ctx, claimed.thread); err != nil {
				return untouched, err
			}
		}
		request := checkpoints.Restore{Reason: checkpoints.RestoreOnRequest, CheckpointID: checkpointID}
		if restored, err = claimed.writer.Restore(claimed.ctx, request); err != nil {
			return untouched, err
		}
		// The stored state may be all that is damaged.
		if _, err := r.options.Threads.StoredState(claimed.ctx, claimed.thread); err == nil && !restored.Changed {
			return untouched, nil
		}
		return resources.Change{Rendering: claimed.rerender(), KeepStatus: !restored.Changed}, nil
	})
	if err != nil {
		return Restoration{}, err
	}
	if restored.Changed {
		logRestore(slog.With("thread_id", id), checkpoints.RestoreOnRequest, restored)
	}
	return Restoration{restored.Changed, optional(restored.Head), optional(restored.PreviousHead)}, nil
}

func logRestore(log *slog.Logger, reason string, restored checkpoints.Restored) {
	restores.WithLabelValues(reason).Inc()
	log.Warn("restored a thread", "reason", reason, "checkpoint_id", restored.Head, "previous_checkpoint_id", restored.PreviousHead)
}

// errRestored ends a run whose next attempt would go on from a head that is not its own.
var errRestored = fault.New(fault.Conflict, "an earlier attempt failed and restored the thread, but could not record why")

// startsAnew reports whether a run suits any head. An answer or an approval was meant for one, and must not go to an earlier.
func startsAnew(kwargs resources.Kwargs) bool {
	return kwargs.Command == nil && !jsonx.IsNull(kwargs.Input) && kwargs.Start().ID == ""
}

// restoreAfter applies the policies of CAIRN_AUTO_RESTORE to a run that has failed.
func (a *attempt) restoreAfter(ctx context.Context, result outcome) outcome {
	ending, kwargs, policy := result.ending, a.job.Run.Kwargs, a.options.Integrity
	if !failed(ending.Status) || ending.Harmless || ending.Unsettled || kwargs.Temporary {
		return result
	}
	runError := jsonx.AsObject(ending.Error)
	reason, wanted, repeatable := checkpoints.RestoreOnFailure, policy.RestoreOnFailure, false
	if runError.Text("error") == classDamaged {
		reason, wanted = checkpoints.RestoreOnDamage, policy.RestoreOnDamage
	}
	if !wanted {
		return result
	}
	if reason == checkpoints.RestoreOnDamage && startsAnew(kwargs) {
		progress, err := a.writer.Progress(ctx)
		repeatable = err == nil && len(progress.Checkpoints)+len(progress.Writes) == 0
	}
	restored, err := a.writer.Restore(ctx, checkpoints.Restore{Reason: reason})
	if err == nil {
		err = a.writer.Flush(ctx)
	}
	if err != nil {
		a.log.Error("could not restore the run's thread", "reason", reason, "error", err)
	}
	if err != nil || !restored.Changed {
		return result
	}
	logRestore(a.log, reason, restored)
	if repeatable {
		return outcome{setback: &resources.Setback{Error: ending.Error}}
	}
	runError["restored_checkpoint_id"] = jsonx.Encode(optional(restored.Head))
	result.ending.Error, result.state = runError.JSON(), nil
	return result
}
