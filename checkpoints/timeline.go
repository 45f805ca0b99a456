package checkpoints

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// TimelineQuery is a page of one namespace's checkpoints.
type TimelineQuery struct {
	Namespace string `json:"checkpoint_ns"`
	// Before is the id of the last checkpoint of the page before.
	Before string `json:"before"`
	Limit  int    `json:"limit" default:"100" minimum:"1" maximum:"1000"`
}

// Outline is a checkpoint without its state. What is not known is null.
type Outline struct {
	ID       string     `json:"checkpoint_id"`
	ParentID *string    `json:"parent_checkpoint_id"`
	RunID    *uuid.UUID `json:"run_id"`
	// CreatedAt is read from the id.
	CreatedAt *time.Time `json:"created_at"`
	Step      *float64   `json:"step"`
	Source    *string    `json:"source"`
	// Next has a node for each task that ran from this checkpoint, or is about to.
	Next []string `json:"next"`
	// Interrupted and Failed say that one of those tasks has called interrupt(), or raised.
	Interrupted bool `json:"interrupted"`
	Failed      bool `json:"failed"`
	// StateBytes is the serialized state, whole. StoredBytes is what the step added to the database, with its subgraphs.
	StateBytes  *int `json:"state_bytes"`
	StoredBytes *int `json:"stored_bytes"`
	// Damage says why the checkpoint's own record cannot be read. Its values are not checked.
	Damage *string `json:"damage"`
}

// Timeline outlines checkpoints, newest first. Over a Backend it reads no values, and lists damaged checkpoints too.
func Timeline(ctx context.Context, from Reader, query TimelineQuery) ([]Outline, error) {
	if records, ok := from.(reader); ok {
		return records.timeline(ctx, query)
	}
	outlines := []Outline{}
	for tuple, err := range Each(ctx, from, Query{Namespace: &query.Namespace, Before: query.Before, Limit: query.Limit}) {
		if err != nil {
			return nil, err
		}
		size, channels := 0, []string{}
		for name, value := range tuple.Channels {
			size += len(value.Data)
			channels = append(channels, name)
		}
		outline := outlineOf(tuple, channels)
		outline.StateBytes = &size
		outlines = append(outlines, outline)
	}
	return outlines, nil
}

// timelinePart is how many checkpoints are decoded at a time. Their outlines are small, but their
// metadata can be large.
const timelinePart = 100

func (r reader) timeline(ctx context.Context, query TimelineQuery) (_ []Outline, err error) {
	outlines := []Outline{}
	var below int64
	if query.Before != "" {
		below, err = r.seqOf(ctx, keyOf(query.Namespace), query.Before)
		if below == 0 {
			return outlines, err
		}
	}
	for len(outlines) < query.Limit {
		var part []Outline
		if part, below, err = r.outlinesBelow(ctx, query.Namespace, below, min(query.Limit-len(outlines), timelinePart)); err != nil {
			return nil, err
		}
		outlines = append(outlines, part...)
		if below == 0 {
			break
		}
	}
	return outlines, nil
}

// outlinesBelow returns the outlines of up to limit checkpoints below a sequence, and the sequence
// to continue from, or 0 at the end.
func (r reader) outlinesBelow(ctx context.Context, namespace string, below int64, limit int) (_ []Outline, next int64, err error) {
	// Read one extra checkpoint, which shows where the records of the oldest step begin.
	page := Page{Namespace: keyOf(namespace), Below: below, Limit: limit + 1}
	found, err := r.page(ctx, page)
	if err != nil {
		return nil, 0, err
	}
	// With a damaged ledger, the records that are there can still be listed.
	if whole, err := r.applyLedgers(ctx, Query{Namespace: &namespace}, page, found); err == nil {
		found = whole
	} else if !errors.Is(err, ErrDamaged) {
		return nil, 0, err
	}
	if len(found) > limit {
		next = found[limit-1].current().Seq
	}
	found = slices.DeleteFunc(found, func(g *group) bool { return r.sealer.decode(g.current()) == nil && g.current().origin == originEmpty })
	count := slices.IndexFunc(found, func(g *group) bool { return g.current().Seq < next })
	if count < 0 {
		count = len(found)
	}
	if count == 0 {
		return nil, next, nil
	}
	// A value may be older than any checkpoint on the page, so this has no lower bound.
	headers, err := r.find(ctx, Filter{Below: found[0].current().Seq + 1, WithoutData: true})
	if err != nil {
		return nil, 0, err
	}
	sizes := map[int64]int{}
	for _, header := range headers {
		sizes[header.Seq] = header.Size
	}
	outlines := make([]Outline, count)
	for i := range outlines {
		// What an earlier claim stored after its last checkpoint is no part of this step.
		from := FirstSeq(EpochOf(found[i].current().Seq))
		if i+1 < len(found) {
			from = max(from, found[i+1].current().Seq+1)
		}
		stored := 0
		for ; len(headers) > 0 && headers[0].Seq >= from; headers = headers[1:] {
			if headers[0].Seq <= found[i].current().Seq {
				stored += headers[0].DataSize
			}
		}
		if outlines[i], err = r.outline(found[i], sizes); err != nil {
			if !errors.Is(err, ErrDamaged) {
				return nil, 0, err
			}
			outlines[i].Damage = new(err.Error())
		}
		outlines[i].StoredBytes = &stored
	}
	return outlines, next, nil
}

// outline describes a checkpoint. On an error it still returns the fields that it could read.
func (r reader) outline(g *group, valueSizes map[int64]int) (Outline, error) {
	e := g.current()
	if err := r.sealer.decode(e); err != nil {
		return outlineOf(Tuple{Checkpoint: Checkpoint{ID: uuid.UUID(e.Checkpoint).String()}, Run: e.Run}, nil), err
	}
	tuple := Tuple{Checkpoint: e.outline(), Run: e.Run}
	writes, err := r.effectiveWrites(g.visibleWrites())
	for _, write := range writes {
		tuple.Writes = append(tuple.Writes, write.Write)
	}
	size, channels := 0, []string{}
	for name, value := range e.channels {
		size = size + len(value.Data) + valueSizes[value.seq]
		channels = append(channels, name)
	}
	outline := outlineOf(tuple, channels)
	outline.StateBytes = &size
	return outline, err
}

func outlineOf(tuple Tuple, channels []string) Outline {
	var metadata struct {
		Step   *float64 `json:"step"`
		Source *string  `json:"source"`
	}
	if json.Unmarshal(tuple.Metadata, &metadata) != nil {
		metadata.Step, metadata.Source = nil, nil // a graph may put anything in its metadata
	}
	outline := Outline{ID: tuple.ID, CreatedAt: timeIn(tuple.ID), Step: metadata.Step, Source: metadata.Source, Next: nextNodes(tuple.Writes, channels)}
	if tuple.ParentID != "" {
		outline.ParentID = &tuple.ParentID
	}
	if tuple.Run != uuid.Nil {
		outline.RunID = &tuple.Run
	}
	for _, write := range tuple.Writes {
		outline.Interrupted = outline.Interrupted || write.Channel == interruptChannel
		outline.Failed = outline.Failed || write.Channel == errorChannel
	}
	return outline
}

// nextNodes derives the next nodes from the paths of the tasks that have written, and from the
// channels that trigger nodes.
func nextNodes(writes []Write, channels []string) []string {
	nodes, counted := []string{}, map[string]bool{}
	for _, write := range writes {
		if node, named := write.Node(); named && !counted[write.TaskID] {
			nodes = append(nodes, node)
			counted[write.TaskID] = true
		}
	}
	for _, channel := range channels {
		if node, triggers := strings.CutPrefix(channel, "branch:to:"); (triggers || node == "__start__") && !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// timeIn reads the time of a UUID of version 6, as LangGraph makes them, or 7.
func timeIn(text string) *time.Time {
	id, err := uuid.Parse(text)
	if err != nil {
		return nil
	}
	var moment time.Time
	switch bits := binary.BigEndian.Uint64(id[:8]); id.Version() {
	case 6: // the library's own Time takes the version's bits for part of the time
		moment = time.Unix(uuid.Time(bits>>16<<12 | bits&0xfff).UnixTime())
	case 7:
		moment = time.Unix(id.Time().UnixTime())
	default:
		return nil
	}
	if moment.Year() > 9998 {
		return nil
	}
	return new(moment.UTC())
}

// Node returns the node whose task made a write, if its path says that.
func (w Write) Node() (node string, named bool) {
	if node, named = strings.CutPrefix(w.TaskPath, "~__pregel_pull, "); !named {
		// LangGraph does not name the node of a Send, so the worker adds it to the path.
		_, node, named = strings.Cut(w.TaskPath, ", ~node, ")
	}
	return node, named
}
