// Package starter writes a new project.
package starter

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// In templates, dot.name stands for .name, which tools would take for this repository's own.
//
//go:embed templates
var templates embed.FS

// Write adds a project's files to dir, and overwrites none.
func Write(dir, language string) (written, kept []string, err error) {
	if _, err := os.Lstat(filepath.Join(dir, "langgraph.json")); err == nil {
		return nil, nil, fmt.Errorf("%s is a project already: serve it with `cairn dev`, or name another folder", dir)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, nil, err
	}
	common, _ := fs.Glob(templates, "templates/common/*")
	own, _ := fs.Glob(templates, "templates/"+language+"/*")
	for _, template := range append(common, own...) {
		name := strings.Replace(path.Base(template), "dot.", ".", 1)
		switch err := create(filepath.Join(dir, name), template); {
		case errors.Is(err, fs.ErrExist):
			kept = append(kept, name)
		case err != nil:
			return written, kept, err
		default:
			written = append(written, name)
		}
	}
	return written, kept, nil
}

func create(target, template string) error {
	text, err := templates.ReadFile(template)
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o666)
	if filepath.Base(target) == ".env" {
		mode = 0o600 // it will hold keys
	}
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}
