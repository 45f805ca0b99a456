package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/process"
	"github.com/cairn-server/cairn/maintenance/integrity"
	"github.com/cairn-server/cairn/resources"
)

// exitDamaged tells damage from a check that could not be made, which exits with 1.
const exitDamaged = 2

type verifyCommand struct {
	projectFlags
	Threads []uuid.UUID `arg:"" optional:"" name:"thread-id" help:"Only these threads."`
	JSON    bool        `name:"json" help:"Print each damaged thread's report as a line of JSON."`
}

func (c *verifyCommand) Run(signals process.Signals) error {
	damaged, err := c.verify(signals.Stop)
	if err == nil && damaged > 0 {
		os.Exit(exitDamaged)
	}
	return err
}

func (c *verifyCommand) verify(ctx context.Context) (damaged int, err error) {
	data, err := c.openData(ctx, false)
	if err != nil {
		return 0, err
	}
	defer data.Close()
	err = data.ReadOnly().With(ctx, func(s wiring.Services) error {
		selection := resources.Selection{Caller: auth.System, IDs: c.Threads}
		total, err := s.Threads.CountSelected(ctx, selection)
		if err != nil {
			return err
		}
		checked, reported, unseen := 0, time.Now(), slices.Clone(c.Threads)
		err = s.Integrity.VerifyEach(ctx, selection, func(found integrity.Verification) {
			unseen = slices.DeleteFunc(unseen, func(id uuid.UUID) bool { return id == found.ThreadID })
			if checked++; !found.OK {
				damaged++
				c.print(found)
			}
			if time.Since(reported) >= time.Second {
				reported = time.Now()
				fmt.Fprintf(os.Stderr, "%d of %d threads\n", checked, max(checked, total))
			}
		})
		fmt.Fprintf(os.Stderr, "Threads checked: %d. Damaged: %d.\n", checked, damaged)
		if damaged > 0 {
			fmt.Fprintln(os.Stderr, "POST /threads/{id}/restore sets a thread's damage aside, and keeps every intact checkpoint.")
		}
		if err == nil && len(unseen) > 0 {
			return fmt.Errorf("thread %s not found", unseen[0])
		}
		return err
	})
	return damaged, err
}

func (c *verifyCommand) print(found integrity.Verification) {
	if c.JSON {
		fmt.Printf("%s\n", jsonx.Encode(found))
		return
	}
	verdict := "the head is damaged, and no checkpoint is intact"
	if found.HeadIntact {
		verdict = "the head is intact"
	} else if id := found.NewestIntactCheckpointID; id != nil {
		verdict = fmt.Sprintf("the head is damaged; the newest intact checkpoint is %q", *id)
	}
	fmt.Printf("%s: %s\n", found.ThreadID, verdict)
	for _, damage := range found.Damage {
		if damage.CheckpointID == nil {
			fmt.Printf("  %s\n", damage.Detail)
		} else {
			fmt.Printf("  checkpoint %q: %s\n", *damage.CheckpointID, damage.Detail)
		}
	}
}
