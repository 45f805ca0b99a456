package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cairn-server/cairn/internal/starter"
)

type initCommand struct {
	Dir      string `arg:"" optional:"" default:"." help:"The project's folder, which is made if need be."`
	Language string `help:"The graph's language: python or typescript." enum:"python,typescript" default:"python"`
}

func (c *initCommand) Run() error {
	written, kept, err := starter.Write(c.Dir, c.Language)
	if err != nil {
		return err
	}
	fmt.Printf("Wrote %s\n", strings.Join(written, ", "))
	if len(kept) > 0 {
		fmt.Printf("Left as they were: %s\n", strings.Join(kept, ", "))
	}
	where := "here"
	if filepath.Clean(c.Dir) != "." {
		where = "in " + c.Dir
	}
	_, err = fmt.Printf("\nTo serve it, run `cairn dev` %s.\n", where)
	return err
}
