// Package watch tells when a project's source has been edited.
package watch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
)

// debounce is how long edits must pause before they are reported together.
const debounce = 150 * time.Millisecond

// sourceName matches the files whose edits are reported. It leaves out other JSON, text and
// databases, because a graph that writes them must not restart itself.
var sourceName = regexp.MustCompile(`^(` +
	`[^.].*\.(py|[mc]?[jt]s|tsx)` +
	`|langgraph.*\.json|([^.].*[._-])?config\.(json|ya?ml|toml|ini)` +
	`|\.env(\.(local|dev|development))?` +
	`|[^.]*requirements.*\.(txt|in)|pip\.conf|pyproject\.toml|setup\.cfg|uv\.lock|package\.json|tsconfig.*\.json` +
	`)$`)

// Changes sends the path of a changed source file after each burst of edits,
// and closes the channel when ctx ends. An entry of dirs that is a file, or
// does not exist yet, is watched as a file whatever its name.
func Changes(ctx context.Context, dirs []string, ignore []string) (<-chan string, error) {
	return ChangesOf(ctx, sourceName, dirs, ignore)
}

// ChangesOf is Changes with another pattern for the names of source files.
func ChangesOf(ctx context.Context, names *regexp.Regexp, dirs []string, ignore []string) (<-chan string, error) {
	notify, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch for edits: %w", err)
	}
	w := &watcher{notify: notify, names: names, files: map[string]bool{}, sources: map[string]bool{}, edited: map[string]bool{}}
	if err := w.start(dirs, ignore); err != nil {
		notify.Close()
		return nil, fmt.Errorf("watch for edits: %w", err)
	}
	changes := make(chan string)
	go w.run(ctx, changes)
	return changes, nil
}

type watcher struct {
	notify *fsnotify.Watcher
	names  *regexp.Regexp
	roots  []string
	ignore []string
	// files were asked for by name, and sources were found under the roots.
	files   map[string]bool
	sources map[string]bool
	// edited is the burst so far.
	edited map[string]bool
}

func absolute(paths []string) ([]string, error) {
	var result []string
	for _, path := range paths {
		if path == "" {
			continue
		}
		path, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		result = append(result, path)
	}
	return result, nil
}

func (w *watcher) start(dirs, ignore []string) (err error) {
	if w.ignore, err = absolute(ignore); err != nil {
		return err
	}
	if dirs, err = absolute(dirs); err != nil {
		return err
	}
	for _, path := range dirs {
		if isDir(path) {
			w.roots = append(w.roots, path)
			err = w.addTree(path)
		} else {
			err = w.addFile(path)
		}
		if err != nil {
			return err
		}
	}
	clear(w.edited)
	return nil
}

// addFile watches the file's folder, because a watch on the file would be lost when an editor replaces it.
func (w *watcher) addFile(path string) error {
	w.files[path] = true
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			if err := w.addFile(target); err != nil {
				return err
			}
		}
	}
	return w.add(filepath.Dir(path))
}

func (w *watcher) add(dir string) error {
	err := w.notify.Add(dir)
	switch {
	case err == nil, errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
		return nil
	case errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("%s: too many folders; raise the sysctl fs.inotify.max_user_watches", dir)
	default:
		return fmt.Errorf("%s: %w", dir, err)
	}
}

// addTree watches a folder and those below it. It counts the sources that it finds as edited,
// because in a new folder they may have been written before the watch began.
func (w *watcher) addTree(dir string) error {
	if err := w.add(dir); err != nil {
		return err
	}
	entries, _ := os.ReadDir(dir) // What cannot be read cannot be imported either.
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case entry.IsDir() && !w.skips(path):
			if err := w.addTree(path); err != nil {
				return err
			}
		case !entry.IsDir() && w.names.MatchString(entry.Name()):
			w.sources[path], w.edited[path] = true, true
		}
	}
	return nil
}

func (w *watcher) skips(dir string) bool {
	name := filepath.Base(dir)
	if strings.HasPrefix(name, ".") || slices.Contains(w.ignore, dir) ||
		slices.Contains([]string{"node_modules", "__pycache__", "site-packages"}, name) {
		return true
	}
	_, notVirtualenv := os.Lstat(filepath.Join(dir, "pyvenv.cfg"))
	return notVirtualenv == nil || isDir(filepath.Join(dir, "conda-meta"))
}

// covers reports whether the way from a root down to dir passes no skipped folder.
func (w *watcher) covers(dir string) bool {
	for ; !slices.Contains(w.roots, dir); dir = filepath.Dir(dir) {
		if dir == filepath.Dir(dir) || w.skips(dir) {
			return false
		}
	}
	return true
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (w *watcher) run(ctx context.Context, changes chan<- string) {
	defer close(changes)
	defer w.notify.Close()
	var (
		settled <-chan time.Time
		// out is nil unless a path in changed is waiting to be received. A later
		// burst replaces that path.
		out     chan<- string
		changed string
	)
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-w.notify.Events:
			if w.note(event) {
				settled = time.After(debounce)
			}
		case err := <-w.notify.Errors:
			slog.Warn("an edit may have gone unnoticed", "error", err)
		case <-settled:
			if path := w.endBurst(); path != "" {
				out, changed = changes, path
			}
		case out <- changed:
			out = nil
		}
	}
}

// note reports whether the event adds to the burst.
func (w *watcher) note(event fsnotify.Event) bool {
	path, before := event.Name, len(w.edited)
	switch {
	case event.Op == fsnotify.Chmod:
	case w.files[path]:
		w.edited[path] = true
		return true
	case event.Has(fsnotify.Create) && isDir(path):
		if w.covers(path) {
			if err := w.addTree(path); err != nil {
				slog.Warn("edits in a new folder will go unnoticed", "error", err)
			}
		}
	case w.names.MatchString(filepath.Base(path)):
		w.sources[path], w.edited[path] = true, true
		return true
	case event.Has(fsnotify.Rename): // A folder that moves away takes its sources along without events for them.
		for source := range w.sources {
			if strings.HasPrefix(source, path+string(filepath.Separator)) {
				delete(w.sources, source)
				w.edited[source] = true
			}
		}
	}
	return len(w.edited) > before
}

// endBurst returns one edited path to report, or "" if all are in skipped folders. That is checked
// only now, because a new virtual environment looks like any other folder at first.
func (w *watcher) endBurst() string {
	defer clear(w.edited)
	for _, path := range slices.Sorted(maps.Keys(w.edited)) {
		if w.files[path] || w.covers(filepath.Dir(path)) && !slices.Contains(w.ignore, path) {
			return path
		}
	}
	return ""
}
