package checkpoints

import (
	"context"
	"slices"
)

// ancestor is a checkpoint with the task writes that led to one child of it.
type ancestor struct {
	*entry
	records []*entry
}

// existedFor reports whether the record was still there when child was stored.
func (r Record) existedFor(child *entry) bool { return r.Retired == 0 || child.storedAt() < r.Retired }

// parentOf returns the parent of a decoded checkpoint, or nil if it is not among g.
// It returns the parent as it was when the child was stored, because later versions
// and writes belong to another branch.
func (g groups) parentOf(s *sealer, child *entry) *ancestor {
	at := g[placeOf(child.namespace, child.parentID)]
	if child.parentID == "" || at == nil {
		return nil
	}
	parent := &ancestor{}
	for _, version := range at.versions {
		if version.existedFor(child) && (parent.entry == nil || version.Seq < child.storedAt()) {
			parent.entry = version
		}
	}
	if parent.entry == nil {
		return nil
	}
	for _, record := range at.writes {
		// A fork that was made after these writes were set aside has not seen them.
		hidden := record.setAsideAt != 0 && record.setAsideAt < child.storedAt()
		if record.Seq < child.storedAt() && record.existedFor(child) && !hidden {
			parent.records = append(parent.records, record)
		}
	}
	if parent.Seq < child.storedAt() && s.decode(parent.entry) == nil {
		parent.records = parent.ownWrites(parent.records)
	}
	return parent
}

func (r reader) ChannelHistory(ctx context.Context, namespace, id string, channels []string) (map[string]History, error) {
	return retryOnDamage(func() (map[string]History, error) {
		for {
			target, err := r.selectGroups(ctx, singleQuery(namespace, id))
			if err != nil {
				return nil, err
			}
			if len(target) == 0 {
				return r.histories(ctx, nil, channels)
			}
			checkpoint := target[0].current()
			path, err := r.ancestors(ctx, checkpoint, channels)
			if err != nil {
				return nil, err
			}
			// Check that the checkpoint still exists. A sweep that removed it meanwhile may have
			// cut its path short.
			still, err := r.page(ctx, pageOf(singleQuery(namespace, checkpoint.id)))
			if err != nil {
				return nil, err
			}
			if len(still) == 1 && still[0].current().Seq == checkpoint.Seq {
				return r.histories(ctx, path, channels)
			}
		}
	})
}

// ancestors walks up from child until each channel has had a value.
func (r reader) ancestors(ctx context.Context, child *entry, channels []string) ([]*ancestor, error) {
	var path []*ancestor
	known, visited := groups{}, map[string]bool{child.id: true}
	channels = slices.Clone(channels)
	for count := 32; len(channels) > 0 && child.parentID != "" && !visited[child.parentID]; {
		visited[child.parentID] = true
		if known[placeOf(child.namespace, child.parentID)] == nil {
			if err := r.fetchBefore(ctx, known, child, count); err != nil {
				return nil, err
			}
			count = min(8*count, 4096)
		}
		parent := known.parentOf(r.sealer, child)
		if parent == nil {
			break
		}
		if err := r.sealer.decode(parent.entry); err != nil {
			return nil, annotate(child.namespace, child.parentID, err)
		}
		path = append(path, parent)
		child = parent.entry
		channels = slices.DeleteFunc(channels, parent.hasChannel)
	}
	return path, nil
}

func (p *payload) hasChannel(name string) bool {
	_, has := p.channels[name]
	return has
}

// fetchBefore adds child's parent to known, and the checkpoints stored just
// before child, which are likely to be its further ancestors.
func (r reader) fetchBefore(ctx context.Context, known groups, child *entry, count int) error {
	earlier, err := r.find(ctx, Filter{Kinds: []Kind{KindCheckpoint}, Namespace: child.Namespace, Below: child.storedAt(), Limit: count, WithoutData: true})
	if err != nil {
		return err
	}
	keys := []Key{keyOf(child.parentID)}
	for _, record := range earlier {
		if known[record.place()] == nil {
			keys = append(keys, record.Checkpoint)
		}
	}
	records, err := r.find(ctx, Filter{Namespace: child.Namespace, Checkpoints: keys})
	if err != nil {
		return err
	}
	records, err = r.applyLedgersToAncestors(ctx, child, keys, records)
	known.add(records)
	return err
}

// histories collects each channel's seed and writes from a path of ancestors, which
// is ordered nearest first.
func (r reader) histories(ctx context.Context, path []*ancestor, channels []string) (map[string]History, error) {
	// parts has what each ancestor contributes: its seeds, and its writes to channels for which no
	// nearer ancestor has a seed.
	parts := make([]payload, len(path))
	var refs []ref
	unseeded := slices.Clone(channels)
	for i, parent := range path {
		writes, err := r.effectiveWrites(parent.records)
		if err != nil {
			return nil, parent.annotate(err)
		}
		parts[i].writes = slices.DeleteFunc(writes, func(w storedWrite) bool { return !slices.Contains(unseeded, w.Channel) })
		parts[i].channels = parent.only(unseeded)
		unseeded = slices.DeleteFunc(unseeded, parent.hasChannel)
		refs = append(refs, parts[i].refs()...)
	}
	values, err := r.fetchRefs(ctx, refs)
	if err != nil {
		return nil, err
	}
	histories := make(map[string]History, len(channels))
	for _, name := range channels {
		var history History
		for i, part := range slices.Backward(parts) {
			if stored, ok := part.channels[name]; ok {
				seed, err := values.get(stored)
				if err != nil {
					return nil, path[i].annotate(err)
				}
				history.Seed = &seed
			}
			writes := slices.DeleteFunc(slices.Clone(part.writes), func(w storedWrite) bool { return w.Channel != name })
			if history.Writes, err = values.fill(history.Writes, writes); err != nil {
				return nil, path[i].annotate(err)
			}
		}
		histories[name] = history
	}
	return histories, nil
}

// only returns those of the named channels that have a value.
func (p *payload) only(names []string) map[string]ref {
	found := map[string]ref{}
	for _, name := range names {
		if value, ok := p.channels[name]; ok {
			found[name] = value
		}
	}
	return found
}
