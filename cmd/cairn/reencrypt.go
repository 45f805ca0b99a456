package main

import (
	"errors"
	"fmt"

	"github.com/cairn-server/cairn/cmd/internal/offline"
	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/process"
	"github.com/cairn-server/cairn/maintenance/encryption"
)

type reencryptCommand struct {
	projectFlags
	Decrypt    bool   `help:"Store everything unencrypted. LANGGRAPH_AES_KEY must be unset, and the keys in CAIRN_AES_READ_KEYS."`
	AbandonKey string `help:"Only let servers start without this lost key. What it encrypted stays unreadable." placeholder:"ID"`
}

var errHandlersEncrypt = errors.New("encryption.path: this command does not encrypt with handlers, whose keys rotate through DecryptResult.replacement. " +
	"To stop using them, remove the encrypt handlers, keep the decrypt handlers, and set LANGGRAPH_AES_KEY or pass --decrypt")

func (c *reencryptCommand) Run(signals process.Signals) error {
	ctx := signals.Stop
	data, err := c.openData(ctx, false)
	if err != nil {
		return err
	}
	defer data.Close()
	switch keys := data.Project.Settings.Keys; {
	case c.AbandonKey != "":
		if err := encryption.Abandon(ctx, data.Database.DB, c.AbandonKey); err != nil {
			return err
		}
		fmt.Printf("Key %s is abandoned. In CAIRN_AES_READ_KEYS it would still read its data.\n", c.AbandonKey)
		return nil
	case c.Decrypt && keys.Encrypts():
		return errors.New("--decrypt: move LANGGRAPH_AES_KEY to CAIRN_AES_READ_KEYS first, on every replica too")
	case !c.Decrypt && !keys.Encrypts() && keys.HasHandlers():
		return errHandlersEncrypt
	case !c.Decrypt && !keys.Encrypts():
		return errors.New("LANGGRAPH_AES_KEY is not set: set it, or pass --decrypt to store everything unencrypted")
	}
	processes := data.Project.NewWorkers()
	defer processes.Close()
	if err := processes.LoadEncryption(ctx, nil); err != nil {
		return err
	}
	if data.Project.Settings.Keys.HandlersEncrypt() {
		return errHandlersEncrypt
	}
	// First, because what follows puts the new key on record.
	old, err := encryption.UnusedKeys(ctx, data.Database.DB)
	if err != nil {
		return err
	}
	return offline.Run(ctx, offline.Options{Project: data.Project, Database: data.Database.DB, Workers: processes}, func(s wiring.Services) error {
		outcome, err := encryption.Reencrypt(ctx, data.Database.DB, old, encryption.Threads{Resources: s.Resources, Queue: s.Queue}.Reseal)
		fmt.Printf("Rewrote %d checkpoint records, %d fields and %d batches of events.\n", outcome.Records, outcome.Fields, outcome.EventBatches)
		if outcome.Unreadable > 0 {
			fmt.Printf("Left %d records and fields as they are: they are damaged, or under an abandoned key.\n", outcome.Unreadable)
		}
		for _, id := range outcome.Retired {
			if id == keyring.HandlersID {
				fmt.Println("The handlers are retired: remove encryption.path from langgraph.json.")
			} else {
				fmt.Printf("Key %s is retired: remove it from CAIRN_AES_READ_KEYS.\n", id)
			}
		}
		if err == nil && !c.Decrypt {
			fmt.Printf("Everything is encrypted with key %s.\n", data.Project.Settings.Keys.CurrentID())
		}
		return err
	})
}
