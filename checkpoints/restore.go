package checkpoints

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// The reasons for a restore.
const (
	RestoreOnRequest = "request"
	RestoreOnDamage  = "damage"
	// RestoreOnFailure goes back to before the claim's run.
	RestoreOnFailure = "failure"
)

// RestoreNote is the key that a restore adds to its checkpoint's metadata.
const RestoreNote = "cairn_restore"

// mendChannel is the channel of the pending write in which a worker stores a state update within a step.
const mendChannel = "__cairn_mend__"

const (
	// originEmpty is the origin of a record that marks its namespace as having no checkpoint.
	originEmpty = -1
	// maxSeq is above every sequence, and stands for the present moment.
	maxSeq = math.MaxInt64
)

// Restore asks for a checkpoint to become the head.
type Restore struct {
	Reason string
	// CheckpointID is "" for the newest intact checkpoint.
	CheckpointID string
}

// Restored is the outcome of a Restore. An id is "" for a thread without state.
type Restored struct {
	// Changed is false if the head stays as it was.
	Changed            bool
	Head, PreviousHead string
}

// restoreRunID returns the run id for the records of a restore that happens under a
// run's claim. It differs from the run's own, so that neither a retry nor a rollback
// mistakes them for the run's work.
func restoreRunID(run uuid.UUID) uuid.UUID { return uuid.NewSHA1(run, []byte("restore")) }

// storedAt returns the sequence as of which a checkpoint sees its parent. For a restored checkpoint
// that is the original's sequence.
func (e *entry) storedAt() int64 {
	if e.payload != nil && e.origin > 0 {
		return e.origin
	}
	return e.Seq
}

// ownWrites returns those of a checkpoint's task writes that belong to this version. A restored one starts without any.
func (e *entry) ownWrites(writes []*entry) []*entry {
	if e.payload == nil || e.origin == 0 {
		return writes
	}
	return slices.DeleteFunc(slices.Clone(writes), func(w *entry) bool { return w.Seq < e.Seq })
}

func (s *survey) writesAsOf(checkpoint *entry, moment int64) []*entry {
	writes := slices.Clone(checkpoint.ownWrites(s.groups[checkpoint.place()].writes))
	return slices.DeleteFunc(writes, func(w *entry) bool { return w.Retired != 0 || w.Seq > moment })
}

// restorePlan is what must be stored again to put a thread back as it was at some moment.
type restorePlan []restoreStep

// restoreStep is one namespace's head with its task writes. checkpoint is nil if the
// namespace had none.
type restoreStep struct {
	namespace  Key
	checkpoint *entry
	writes     []*entry
	// latest is the namespace's newest readable checkpoint now, if any. It is used
	// when checkpoint is nil.
	latest *entry
}

// rewind plans a restore to a root checkpoint, or to none if root is nil, with the subgraphs as
// they were at the sequence moment.
func (s *survey) rewind(root *entry, writes []*entry, moment int64) (restorePlan, error) {
	if root != nil {
		if err := s.checkpointError(root, writes); err != nil {
			return nil, err
		}
	}
	plan := restorePlan{{namespace: rootNamespace, checkpoint: root, writes: writes}}
	for namespace, versions := range s.subgraphs {
		head := restoreStep{namespace: namespace}
		for _, version := range versions {
			if version.Seq <= moment {
				head.checkpoint = version
			}
			if version.payload != nil {
				head.latest = version
			}
		}
		switch {
		case head.latest == nil:
			head.checkpoint = nil // none of its checkpoints is readable
		case !isPersistentNamespace(head.latest.namespace) && (root == nil || head.latest.root() != root.id):
			continue // only the tasks of another checkpoint use it
		case head.checkpoint != nil:
			head.writes = s.writesAsOf(head.checkpoint, moment)
			if err := s.checkpointError(head.checkpoint, head.writes); err != nil {
				return nil, err
			}
			if head.checkpoint == versions[len(versions)-1] && len(head.writes) == len(s.writesAsOf(head.checkpoint, maxSeq)) {
				continue
			}
		}
		plan = append(plan, head)
	}
	// Keep the original order, because a replay looks for the last subgraph checkpoint that comes
	// before the root's.
	slices.SortFunc(plan, func(a, b restoreStep) int { return cmp.Compare(a.order(), b.order()) })
	return plan, nil
}

func (r restoreStep) order() int64 {
	switch {
	case r.checkpoint != nil:
		return r.checkpoint.Seq
	case r.namespace == rootNamespace:
		return maxSeq
	default:
		return 0
	}
}

func (s *survey) headIntact() bool {
	head := headOf(s.checkpoints)
	if s.ledgerIndex.checkHead(head) != nil {
		return false
	}
	if head == nil {
		return true
	}
	plan, err := s.rewind(head, s.writesAsOf(head, maxSeq), maxSeq)
	return err == nil && len(plan) == 1
}

// rewindTo plans a restore to a checkpoint's last intact interrupt or mend, or else to before
// its tasks began.
func (s *survey) rewindTo(checkpoint *entry) (restorePlan, error) {
	for _, record := range slices.Backward(s.pausesIn(checkpoint)) {
		paused := FirstSeq(EpochOf(record.Seq) + 1)
		if plan, err := s.rewind(checkpoint, s.writesAsOf(checkpoint, paused), paused); err == nil {
			return plan, nil
		}
	}
	return s.rewind(checkpoint, nil, checkpoint.Seq)
}

// pausesIn returns the records of the interrupts and mends in a root checkpoint's step, oldest first.
// A mend is a part of the state, and builds on the task writes and upgrade notes that came before it.
func (s *survey) pausesIn(root *entry) []*entry {
	pauses := s.writesTo(root, interruptChannel, mendChannel)
	for _, versions := range s.subgraphs {
		for _, version := range versions {
			if root.payload != nil && version.payload != nil && version.root() == root.id {
				// The moment of an earlier mend would be before this version of the root.
				mends := slices.DeleteFunc(s.writesTo(version, mendChannel), func(mend *entry) bool { return mend.Seq < root.Seq })
				pauses = append(pauses, mends...)
			}
		}
	}
	slices.SortFunc(pauses, func(a, b *entry) int { return cmp.Compare(a.Seq, b.Seq) })
	return pauses
}

// writesTo returns a checkpoint's readable records that write to one of the channels.
func (s *survey) writesTo(checkpoint *entry, channels ...string) []*entry {
	return slices.DeleteFunc(s.writesAsOf(checkpoint, maxSeq), func(record *entry) bool {
		return record.payload == nil || !slices.ContainsFunc(record.writes, func(w storedWrite) bool { return slices.Contains(channels, w.Channel) })
	})
}

// newestIntact finds the newest root checkpoint that can be restored. It follows the head's own
// ancestors for as long as they are known, since other branches were abandoned on purpose.
func (s *survey) newestIntact() (*entry, restorePlan) {
	tried := map[*entry]bool{}
	for _, g := range s.checkpoints {
		for checkpoint := g.current(); !g.setAside && checkpoint != nil && checkpoint.Namespace == rootNamespace && !tried[checkpoint]; {
			if plan, err := s.rewindTo(checkpoint); err == nil {
				return checkpoint, plan
			}
			tried[checkpoint] = true
			if checkpoint.payload != nil {
				checkpoint = s.root(checkpoint.parentID)
			}
		}
	}
	return nil, nil
}

// root returns the current version of a root checkpoint, or nil.
func (s *survey) root(id string) *entry {
	if g := s.groups[placeOf("", id)]; g != nil {
		return g.current()
	}
	return nil
}

// beforeRun plans a restore to before a run's first record. The plan is nil if the run has no
// records or is undone already.
func (s *survey) beforeRun(run uuid.UUID) (head *entry, plan restorePlan, err error) {
	entries, restore := s.entries(), restoreRunID(run)
	for i, e := range entries {
		if e.Run == run {
			if slices.ContainsFunc(entries[i:], func(later *entry) bool { return later.Run == restore }) {
				break
			}
			var writes []*entry
			if head != nil {
				writes = s.writesAsOf(head, e.Seq-1)
			}
			plan, err = s.rewind(head, writes, e.Seq-1)
			return head, plan, err
		}
		if e.Kind == KindCheckpoint && e.Namespace == rootNamespace && e.Retired == 0 {
			head = e
		}
	}
	return nil, nil, nil
}

// choose returns the new head and the plan that restores it. The plan is nil if the
// thread is to stay as it is.
func (s *survey) choose(ctx context.Context, restore Restore, run uuid.UUID) (*entry, restorePlan, error) {
	if restore.Reason == RestoreOnFailure {
		return s.beforeRun(run)
	}
	if err := s.checkValues(ctx); err != nil {
		return nil, nil, err
	}
	if restore.CheckpointID != "" {
		checkpoint := s.root(restore.CheckpointID)
		if checkpoint == nil || checkpoint.payload != nil && checkpoint.origin == originEmpty {
			return nil, nil, fault.New(fault.NotFound, "checkpoint_id: the thread has no root checkpoint %.200q", restore.CheckpointID)
		}
		plan, err := s.rewindTo(checkpoint)
		if err != nil {
			return nil, nil, fault.New(fault.Conflict, "checkpoint_id: it cannot be restored: %w", err)
		}
		return checkpoint, plan, nil
	}
	if s.headIntact() {
		return nil, nil, nil
	}
	checkpoint, plan := s.newestIntact()
	if checkpoint == nil {
		return nil, nil, fault.New(fault.Conflict, "the thread has no intact checkpoint to restore")
	}
	return checkpoint, plan, nil
}

func (w *writer) Restore(ctx context.Context, restore Restore) (Restored, error) {
	if err := w.Flush(ctx); err != nil {
		return Restored{}, err
	}
	if err := w.renumberStrays(ctx); err != nil {
		return Restored{}, err
	}
	s, err := w.survey(ctx)
	if err != nil {
		return Restored{}, err
	}
	previous := s.idOf(headOf(s.checkpoints))
	head, plan, err := s.choose(ctx, restore, w.claim.Run)
	if err == nil && plan == nil && restore.Reason == RestoreOnRequest {
		err = w.setAsideOnly(ctx, s)
	}
	if err != nil || plan == nil {
		return Restored{Head: previous, PreviousHead: previous}, err
	}
	note := map[string]any{"reason": restore.Reason, "at": jsonx.Time(time.Now()), "previous_checkpoint_id": nil}
	if previous != "" {
		note["previous_checkpoint_id"] = previous
	}
	if restore.Reason != RestoreOnRequest {
		note["run_id"] = w.claim.Run
	}
	err = w.write(ctx, func() error {
		for _, step := range plan {
			if err := w.stageRestoreStep(step, restoreRunID(w.claim.Run), jsonx.Object{RestoreNote: jsonx.Encode(note)}); err != nil {
				return err
			}
		}
		_, err := w.stageLedger(ctx, s.toSetAside())
		return err
	})
	return Restored{Changed: true, Head: s.idOf(head), PreviousHead: previous}, err
}

func (w *writer) stageRestoreStep(step restoreStep, work uuid.UUID, note jsonx.Object) error {
	version := payload{id: uuid.NewString(), origin: originEmpty}
	switch {
	case step.checkpoint != nil:
		version = *step.checkpoint.payload
		version.origin = cmp.Or(version.origin, step.checkpoint.Seq)
	case step.latest != nil:
		// Copy the parents, so that a prune keeps this marker for as long as the
		// checkpoints that it hides.
		version.namespace, version.metadata = step.latest.namespace, jsonx.AsObject(step.latest.metadata).Only([]string{"parents"}).JSON()
	}
	if step.namespace == rootNamespace {
		version.metadata = jsonx.Merge(jsonx.AsObject(version.metadata), note).JSON()
	}
	record := Record{Kind: KindCheckpoint, Run: work, Namespace: step.namespace, Checkpoint: keyOf(version.id)}
	if err := w.stage(entry{record, &version}); err != nil {
		return err
	}
	record.Kind = KindWrites
	for _, writes := range step.writes {
		if err := w.stage(entry{record, writes.payload}); err != nil {
			return err
		}
	}
	return nil
}
