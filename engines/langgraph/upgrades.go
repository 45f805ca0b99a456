package langgraph

import (
	"context"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// upgradesKey is where a checkpoint's metadata records the upgrades that its thread has had. Only workers write it.
const upgradesKey = "cairn_upgrades"

// withoutUpgradesKey keeps a client from setting that record, since the libraries copy metadata and settings to checkpoints.
func withoutUpgradesKey(given jsonx.Object) jsonx.Object {
	if _, found := given[upgradesKey]; found {
		given = maps.Clone(given)
		delete(given, upgradesKey)
	}
	return given
}

func configWithoutUpgradesKey(config jsonx.Object) jsonx.Object {
	for _, part := range []string{"configurable", "metadata"} {
		if members := jsonx.Members(config[part]); members[upgradesKey] != nil {
			config = jsonx.Merge(config, jsonx.Object{part: withoutUpgradesKey(members).JSON()})
		}
	}
	return config
}

// upgradeChannel is the channel of the pending write in which a worker notes the upgrades of a step in progress.
// No task or command made that write.
const upgradeChannel = "__cairn_upgrade__"

// withoutUpgradeNotes returns what a run's own work has written.
func withoutUpgradeNotes(progress checkpoints.Progress) checkpoints.Progress {
	progress.Writes = slices.DeleteFunc(slices.Clone(progress.Writes), func(w checkpoints.PlacedWrite) bool { return w.Channel == upgradeChannel })
	return progress
}

// dropUpgradeNotes undoes a refused run that has written nothing but such notes.
//
// An upgrade fails on a graph that the library cannot list only once its node has begun, and has stored its answer.
// That is undone too, since old code would otherwise hand the graph's old values to an upgraded root.
func (a *attempt) dropUpgradeNotes(ctx context.Context, class string) {
	if !a.notedUpgrade {
		return
	}
	err := db.Retry(ctx, func() error {
		progress, err := a.host.Writer.Progress(ctx)
		if err != nil || !engines.WroteAnything(progress) {
			return err
		}
		work := withoutUpgradeNotes(progress)
		if class == engines.UpgradeError && len(a.request.Continues) == 0 {
			work.Writes = slices.DeleteFunc(work.Writes, func(w checkpoints.PlacedWrite) bool {
				return slices.Contains([]string{resumeChannel, interruptChannel, errorChannel}, w.Channel)
			})
		}
		if engines.WroteAnything(work) {
			return nil
		}
		return a.undo(ctx)
	})
	if err != nil {
		a.log().Warn("could not remove a refused run's note of its upgrades", "error", err)
	}
}
