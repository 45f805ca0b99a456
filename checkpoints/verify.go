package checkpoints

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// Report is what Verify found. An id is "" if there is no such checkpoint.
type Report struct {
	Records, Checkpoints int
	// Head is the root checkpoint that a run would go on from. HeadIntact says that it can.
	Head       string
	HeadIntact bool
	// NewestIntact is the root checkpoint that a Restore would choose.
	NewestIntact string
	// Damage is oldest first.
	Damage []Damage
	// Unreadable has the checkpoints that the damage affects, newest first.
	Unreadable []string
	// SetAside and SetAsideCheckpoints are like Damage and Unreadable, for damage
	// that a restore has set aside.
	SetAside            []Damage
	SetAsideCheckpoints []string
}

// Damage is one record that is altered or missing.
type Damage struct {
	// Record is the sequence, or 0 for the reference in the thread's row and for MongoDB's head document.
	Record  int64  `json:"record,string"`
	Kind    string `json:"kind" enums:"checkpoint,writes,value,ledger,state,head_document"`
	Problem string `json:"problem" enums:"altered,missing"`
	// Namespace and CheckpointID say where it belongs, or what first refers to it, as far as that is known.
	Namespace    *string `json:"checkpoint_ns"`
	CheckpointID *string `json:"checkpoint_id"`
	Detail       string  `json:"detail"`
}

var kindNames = map[Kind]string{KindCheckpoint: "checkpoint", KindWrites: "writes", KindValue: "value", KindLedger: "ledger", kindStateRef: "state"}

// survey holds a whole thread that was read to find out which parts are intact.
type survey struct {
	reader
	groups groups
	// checkpoints is newest first.
	checkpoints []*group
	ledgerIndex *ledgerIndex
	// subgraphs has the versions of each namespace but the root, oldest first.
	subgraphs map[Key][]*entry
	records   int
	damage    map[int64]*Damage
	// values is nil if they were not checked.
	values map[int64]checkedValue
	paths  map[channelAt]error
	// stateDamaged says that the thread's rendered state cannot be read.
	stateDamaged bool
}

type checkedValue struct {
	hash digest
	err  error
}

type channelAt struct {
	checkpoint *entry
	channel    string
}

func (s *storage) Verify(ctx context.Context, thread int64, state StateRef) (report Report, err error) {
	r := reader{storage: s, thread: thread, expected: s.ledgerOf(state)}
	_, err = retryOnDamage(func() (any, error) {
		found, err := r.survey(ctx)
		if err == nil {
			err = found.checkValues(ctx)
		}
		if err == nil {
			err = found.checkState(state)
		}
		if err != nil {
			return nil, err
		}
		report = found.report()
		if len(report.Damage) > 0 {
			return nil, damage("%d records, and %s", len(report.Damage), report.Damage[0].Detail)
		}
		return nil, nil
	})
	// Damage that stopped the check itself is not in the report, so it stays an error. Otherwise
	// the thread would look intact.
	if errors.Is(err, ErrDamaged) && len(report.Damage) > 0 {
		err = nil
	}
	if err != nil {
		return report, err
	}
	beside, err := s.backend.Audit(ctx, thread)
	report.Damage = append(beside, report.Damage...)
	return report, err
}

// survey reads and checks every record except the values.
func (r reader) survey(ctx context.Context) (*survey, error) {
	all, err := r.readWholeThread(ctx, 0)
	if err != nil {
		return nil, err
	}
	s := &survey{
		reader: r, groups: all.groups, checkpoints: all.groups.newestFirst(), ledgerIndex: all.ledgerIndex, records: len(all.ledgerIndex.ledgers),
		subgraphs: map[Key][]*entry{}, damage: map[int64]*Damage{}, paths: map[channelAt]error{},
	}
	for _, g := range s.ledgerIndex.gaps {
		s.note(g.Record, g.err)
	}
	for _, e := range s.entries() {
		if err := r.sealer.decode(e); errors.Is(err, ErrDamaged) {
			s.place(s.note(e.Record, err), e)
		} else if err != nil {
			return nil, err
		} else {
			s.records++
		}
		if e.Kind == KindCheckpoint && e.Retired == 0 && e.Namespace != rootNamespace {
			s.subgraphs[e.Namespace] = append(s.subgraphs[e.Namespace], e)
		}
	}
	return s, nil
}

// entries returns all checkpoints and task writes, oldest first.
func (s *survey) entries() (all []*entry) {
	for _, g := range s.groups {
		all = append(append(all, g.versions...), g.writes...)
	}
	slices.SortFunc(all, func(a, b *entry) int { return bySeq(a.Record, b.Record) })
	return all
}

// note records damage. A record with altered keys is found both as altered and as missing, and
// counts as altered.
func (s *survey) note(record Record, err error) *Damage {
	found := s.damage[record.Seq]
	if found == nil {
		found = &Damage{Record: record.Seq}
		s.damage[record.Seq] = found
	}
	if found.Problem != "altered" {
		found.Kind, found.Detail = cmp.Or(found.Kind, kindNames[record.Kind]), strings.Replace(err.Error(), ErrDamaged.Error()+": ", "", 1)
		found.Problem = "missing"
		if !record.lost {
			found.Problem = "altered"
			s.records++
		}
	}
	return found
}

// place sets the namespace and checkpoint of found from an entry. What a ledger says overrides what
// an altered record says.
func (s *survey) place(found *Damage, e *entry) {
	if found.CheckpointID != nil && !e.lost {
		return
	}
	namespace, id := s.nameOf(e)
	found.Namespace = namespace
	if id != "" {
		found.CheckpointID = &id
	}
}

// nameOf returns the namespace and id of an entry's checkpoint, from other records of that
// checkpoint if necessary. What is not known is left zero.
func (s *survey) nameOf(e *entry) (namespace *string, id string) {
	at := s.groups[e.place()]
	for _, beside := range slices.Concat(at.versions, at.writes) {
		if s.sealer.decode(beside) == nil {
			return &beside.namespace, beside.id
		}
	}
	if e.Namespace == rootNamespace {
		namespace = new("")
	}
	if key := uuid.UUID(e.Checkpoint); key.Version() != 0 {
		id = key.String()
	}
	return namespace, id
}

func (s *survey) idOf(e *entry) string {
	if e == nil || e.payload != nil && e.origin == originEmpty {
		return ""
	}
	_, id := s.nameOf(e)
	return id
}

// checkValues rebuilds every value, a batch at a time.
func (s *survey) checkValues(ctx context.Context) error {
	values, err := s.find(ctx, Filter{Kinds: []Kind{KindValue}, WithoutData: true})
	if err != nil {
		return err
	}
	s.values = make(map[int64]checkedValue, len(values))
	var batch []int64
	size := 0
	for i, value := range slices.Backward(values) {
		// An altered size may be negative.
		batch = append(batch, value.Seq)
		size += max(value.Size, value.DataSize)
		if size < maxRememberedBytes && i > 0 {
			continue
		}
		if err := s.checkBatch(ctx, batch); err != nil {
			return err
		}
		batch, size = nil, 0
	}
	for _, e := range s.entries() {
		if e.payload == nil {
			continue
		}
		for _, value := range e.refs() {
			if found := s.checkRef(value); found != nil {
				s.place(found, e)
			}
		}
	}
	return nil
}

func (s *survey) checkBatch(ctx context.Context, seqs []int64) error {
	set, err := reader{storage: s.storage, thread: s.thread}.fetchValues(ctx, seqs)
	if err != nil {
		return err
	}
	for _, seq := range seqs {
		if built := set.built[seq]; built != nil {
			s.values[seq] = checkedValue{hash: built.hash}
			s.records++
			continue
		}
		failure := set.failed[seq]
		if !errors.Is(failure, ErrDamaged) {
			return failure
		}
		s.values[seq] = checkedValue{err: failure}
		// The value itself counts as damaged, unless it is an intact delta of a damaged base.
		if l, err := set.open(seq); err == nil && l.Base != 0 && s.valueAt(l.Base).err != nil {
			s.records++
		} else {
			s.note(Record{Kind: KindValue, Seq: seq, lost: set.links[seq] == nil}, failure)
		}
	}
	return nil
}

// valueAt returns the result of checking a value. It records one that does not exist as missing.
func (s *survey) valueAt(seq int64) checkedValue {
	value, ok := s.values[seq]
	if !ok {
		value.err = missingValue(seq)
		s.values[seq] = value
		s.note(Record{Kind: KindValue, Seq: seq, lost: true}, value.err)
	}
	return value
}

// checkRef returns the damage to the value that a reference names, or nil if that
// record itself is intact.
func (s *survey) checkRef(value ref) *Damage {
	if err := s.refError(value); err != nil && s.values[value.seq].err == nil {
		return s.note(Record{Kind: KindValue, Seq: value.seq}, err)
	}
	if value.seq == 0 {
		return nil
	}
	return s.damage[value.seq]
}

func (s *survey) refError(value ref) error {
	if value.seq == 0 || s.values == nil {
		return nil
	}
	found := s.valueAt(value.seq)
	if found.err == nil && found.hash != value.hash {
		return wrongValue(value.seq)
	}
	return found.err
}

func (s *survey) checkState(state StateRef) error {
	document, err := s.sealer.openState(state)
	if errors.Is(err, ErrDamaged) {
		s.note(Record{Kind: kindStateRef}, err)
		return nil
	}
	s.checkRef(document.ref)
	s.stateDamaged = s.refError(document.ref) != nil
	return err
}

// checkpointError says why a version of a checkpoint cannot be read with these task writes, if it cannot.
func (s *survey) checkpointError(checkpoint *entry, records []*entry) error {
	err := s.sealer.decode(checkpoint)
	if err != nil {
		return checkpoint.annotate(err)
	}
	read := payload{channels: checkpoint.channels}
	if read.writes, err = s.effectiveWrites(records); err != nil {
		return checkpoint.annotate(err)
	}
	for _, value := range read.refs() {
		err = cmp.Or(err, s.refError(value))
	}
	for channel := range checkpoint.deltaChannels() {
		if !checkpoint.hasChannel(channel) {
			err = cmp.Or(err, s.pathError(checkpoint, channel))
		}
	}
	if err != nil {
		return checkpoint.annotate(err)
	}
	return nil
}

// pathError says why a DeltaChannel cannot be rebuilt at a checkpoint, if it cannot.
func (s *survey) pathError(child *entry, channel string) (err error) {
	var walked []*entry
	for child != nil && err == nil {
		known, seen := s.paths[channelAt{child, channel}]
		if seen {
			err = known
			break
		}
		// Mark it right away, so that the walk ends even if parents form a loop.
		s.paths[channelAt{child, channel}] = nil
		walked = append(walked, child)
		child, err = s.stepUp(child, channel)
	}
	for _, e := range walked {
		s.paths[channelAt{e, channel}] = err
	}
	return err
}

// stepUp checks what a checkpoint's parent adds to a DeltaChannel, and returns the parent if the path goes on.
func (s *survey) stepUp(child *entry, channel string) (*entry, error) {
	parent := s.groups.parentOf(s.sealer, child)
	if parent == nil {
		return nil, s.ledgerIndex.checkMissingParent(child)
	}
	if err := s.sealer.decode(parent.entry); err != nil {
		return nil, err
	}
	writes, err := s.effectiveWrites(parent.records)
	for _, write := range writes {
		if write.Channel == channel {
			err = cmp.Or(err, s.refError(write.ref))
		}
	}
	if seed, ok := parent.channels[channel]; ok {
		return nil, cmp.Or(err, s.refError(seed))
	}
	return parent.entry, err
}

// unreadable returns the checkpoints that fail a read, newest first.
func (s *survey) unreadable() (found []*entry) {
	for _, g := range s.checkpoints {
		checkpoint := g.current()
		writes := slices.DeleteFunc(s.writesAsOf(checkpoint, maxSeq), func(w *entry) bool { return w.setAsideAt != 0 })
		if s.checkpointError(checkpoint, writes) != nil {
			found = append(found, checkpoint)
		}
	}
	return found
}

func (s *survey) report() Report {
	head := headOf(s.checkpoints)
	report := Report{Checkpoints: len(s.checkpoints), Head: s.idOf(head), HeadIntact: s.headIntact()}
	if report.HeadIntact {
		report.NewestIntact = report.Head
	} else if checkpoint, _ := s.newestIntact(); checkpoint != nil {
		report.NewestIntact = s.idOf(checkpoint)
	}
	affected := s.stateDamaged || !report.HeadIntact
	for _, checkpoint := range s.unreadable() {
		ids := &report.SetAsideCheckpoints
		if !s.ledgerIndex.isSetAside(checkpoint.Seq) {
			ids, affected = &report.Unreadable, true
		}
		if id := s.idOf(checkpoint); id != "" {
			*ids = append(*ids, id)
		}
	}
	for _, seq := range slices.Sorted(maps.Keys(s.damage)) {
		report.Damage = append(report.Damage, *s.damage[seq])
	}
	s.separateSetAside(&report, affected)
	report.Records = s.records
	return report
}
