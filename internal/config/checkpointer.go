package config

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// The backends that can keep checkpoints.
const (
	BackendPostgres = "postgres"
	BackendMongo    = "mongo"
	BackendCustom   = "custom"
)

// Checkpointer says where checkpoints are kept.
type Checkpointer struct {
	Backend string
	// MongoURI is set if one is given, even for another backend: a migration needs it.
	MongoURI string
	// Path is the user's own saver, if the backend is custom.
	Path *Code
}

// readBackend chooses the checkpoint backend. It records mistakes in the file, and returns those in
// variables. The file overrides the variables.
func (p *Project) readBackend(checkpointer node) error {
	backend, path, uri := checkpointer.get("backend"), checkpointer.get("path"), checkpointer.get("uri")
	v := &variables{getenv: p.Getenv, origin: p.origin}
	choices := []string{"default", BackendPostgres, BackendMongo, BackendCustom}
	chosen := backend.choice(choices...)
	switch {
	case backend.present():
	case path.present():
		chosen = BackendCustom
	case v.text("LS_DEFAULT_CHECKPOINTER_BACKEND") != "":
		chosen = v.choice("LS_DEFAULT_CHECKPOINTER_BACKEND", choices...)
	default:
		chosen = v.choice("LS_CHECKPOINTER_BACKEND", choices...)
	}
	if chosen == "default" {
		chosen = BackendPostgres
	}
	p.Checkpointer = Checkpointer{Backend: chosen, Path: p.readCode(path), MongoURI: cmp.Or(uri.text(), v.text("LS_MONGODB_URI"), v.text("MONGODB_URI"))}

	switch {
	case chosen == BackendCustom && !path.present():
		path.fail("the backend custom needs it")
	case chosen != BackendCustom && path.present():
		path.fail("cannot be used with the backend %s", backend.value.Raw)
	case p.Checkpointer.Path != nil && (p.Checkpointer.Path.Language() != Python || slices.Contains(p.Languages(), JavaScript)):
		path.fail("works only in a project whose code is all Python")
	case chosen != BackendMongo && uri.present():
		uri.fail("needs the backend mongo")
	case chosen != BackendMongo && v.text("LS_MONGODB_URI") != "":
		p.Warnings = append(p.Warnings, p.origin("LS_MONGODB_URI")+"LS_MONGODB_URI: not used for serving, since the checkpointer's backend is "+chosen)
	case chosen == BackendMongo:
		if err := p.Checkpointer.CheckMongoURI(); err != nil {
			backend.fail("the backend is mongo: %v", err)
		}
	}
	return errors.Join(v.mistakes...)
}

// CheckMongoURI checks the URI's scheme. Its error never shows the URI, which may hold a password.
func (c Checkpointer) CheckMongoURI() error {
	if !strings.HasPrefix(c.MongoURI, "mongodb://") && !strings.HasPrefix(c.MongoURI, "mongodb+srv://") {
		return errors.New("set LS_MONGODB_URI or MONGODB_URI to a URI that begins with mongodb:// or mongodb+srv:// and names a database in its path")
	}
	return nil
}
