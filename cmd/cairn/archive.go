package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/internal/process"
	"github.com/cairn-server/cairn/maintenance/archive"
)

// standardStream is the file name for standard input or output.
const standardStream = "-"

func describeCounts(c archive.Counts) string {
	return fmt.Sprintf("threads: %d, assistants: %d, crons: %d, Store items: %d", c.Threads, c.Assistants, c.Crons, c.Items)
}

type exportCommand struct {
	projectFlags
	File   string      `arg:"" optional:"" default:"-" help:"The archive to write, or - for standard output."`
	Thread []uuid.UUID `help:"Only this thread, and nothing else. It can be repeated." placeholder:"ID"`
	Plain  bool        `help:"Do not encrypt the archive with LANGGRAPH_AES_KEY."`
}

func (c *exportCommand) Run(signals process.Signals) error {
	if c.File == standardStream && isTerminal(os.Stdout) {
		return errors.New("name the archive to write, or redirect standard output")
	}
	data, err := c.openData(signals.Stop, false)
	if err != nil {
		return err
	}
	defer data.Close()
	keys := data.Project.Settings.Keys
	if c.Plain {
		keys = nil
	} else if keys.HasHandlers() && !keys.Encrypts() {
		return errors.New("encryption.path: the handlers do not encrypt an archive; set LANGGRAPH_AES_KEY for this command, or pass --plain")
	}
	var done archive.Exported
	err = data.ReadOnly().With(signals.Stop, func(s wiring.Services) error {
		return writeWhole(c.File, func(out io.Writer) (err error) {
			done, err = s.Archives.Export(signals.Stop, out, keys, c.Thread)
			return err
		})
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Exported %s.\n", describeCounts(done.Counts))
	if keys.Encrypts() {
		fmt.Fprintf(os.Stderr, "The archive is encrypted with key %s.\n", keys.CurrentID())
	}
	if done.InUse > 0 {
		fmt.Fprintf(os.Stderr, "Threads exported without their pending and running runs: %d.\n", done.InUse)
	}
	if done.AlteredRecords > 0 {
		fmt.Fprintf(os.Stderr, "Damaged records of older checkpoints left out: %d. `cairn verify` names them.\n", done.AlteredRecords)
	}
	if len(done.Failed) > 0 {
		return fmt.Errorf("the archive lacks the threads that cannot be read:\n%w", errors.Join(done.Failed...))
	}
	return nil
}

func isTerminal(file *os.File) bool {
	info, err := file.Stat()
	null, _ := os.Stat(os.DevNull)
	return err == nil && info.Mode()&os.ModeCharDevice != 0 && !os.SameFile(info, null)
}

// writeWhole replaces a file only with one that is complete and on the disk.
func writeWhole(path string, write func(io.Writer) error) error {
	if path == standardStream {
		return write(os.Stdout)
	}
	// A link is followed, and a pipe or a device is written to, not replaced.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		stream, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(write(stream), stream.Close())
	} else if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

type importCommand struct {
	projectFlags
	sourceFlags
	File string `arg:"" optional:"" default:"-" help:"The archive to read, or - for standard input."`
}

func (c *importCommand) Run(signals process.Signals) (err error) {
	if c.given() {
		return c.fromSource(signals.Stop)
	}
	in := os.Stdin
	if c.File != standardStream {
		if in, err = os.Open(c.File); err != nil {
			return err
		}
		defer in.Close()
	} else if isTerminal(in) {
		return errors.New("name the archive to read, or redirect standard input")
	}
	data, err := c.openData(signals.Stop, true)
	if err != nil {
		return err
	}
	defer data.Close()
	// What can be read twice is checked first, so that a bad file imports nothing at all.
	if start, err := in.Seek(0, io.SeekCurrent); err == nil {
		if err := archive.Check(in, data.Project.Settings.Keys); err != nil {
			return fmt.Errorf("%w; nothing was imported", err)
		}
		if _, err := in.Seek(start, io.SeekStart); err != nil {
			return err
		}
	}
	return data.With(signals.Stop, func(s wiring.Services) error {
		done, err := s.Archives.Import(signals.Stop, in)
		fmt.Fprintf(os.Stderr, "Imported %s.\n", describeCounts(done.Counts))
		if done.Skipped != (archive.Counts{}) {
			fmt.Fprintf(os.Stderr, "Already there and left alone: %s.\n", describeCounts(done.Skipped))
		}
		if done.Items > 0 && data.Project.Store.Index != nil {
			fmt.Fprintln(os.Stderr, "Run `cairn reindex` to embed the Store's items.")
		}
		return err
	})
}
