package api

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/api/proxy"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/openapi"
)

// viewerPolicy lets the page run its own files. The %s is where it may send requests.
const viewerPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; " +
	"connect-src %s; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// getDocument makes the document when it is first asked for, so that until then it takes no memory.
//
// @Summary Get this document
// @ID getOpenAPI
// @Tags System
// @Success 200 {object} map[string]any "OpenAPI 3.1"
// @Success 304 "The client's copy is current"
// @x-public true
// @Router /openapi.json [get]
func (s *Server) getDocument() handler {
	document := sync.OnceValue(func() []byte {
		return openapi.Document(openapi.Deployment{
			Version: s.options.Version, MountPrefix: s.options.Routes.MountPrefix,
			Guarded: s.options.Guard != nil, Security: s.options.Security, Disables: s.isPathOff,
		})
	})
	var last atomic.Pointer[mergedDocument]
	return func(w http.ResponseWriter, r *http.Request) error {
		own, merged := s.appDocument(r.Context()), last.Load()
		if merged == nil || !bytes.Equal(merged.app, own) {
			merged = &mergedDocument{app: own, whole: document()}
			if own != nil {
				merged.whole = openapi.WithApp(document(), openapi.App{Document: own, Reaches: proxy.Reaches, Authenticated: s.options.App.Settings.Authenticated})
			}
			last.Store(merged)
		}
		serveFile(w, r, "openapi.json", merged.whole)
		return nil
	}
}

// mergedDocument is kept for as long as the app's document stays the same.
type mergedDocument struct{ app, whole []byte }

// appDocument asks each time, since a lifespan or a reload can change the app's routes. If that fails, the built-in routes are still described.
func (s *Server) appDocument(ctx context.Context) []byte {
	if s.app == nil {
		return nil
	}
	document, err := s.app.Document(ctx)
	if err != nil && ctx.Err() == nil {
		slog.Warn("/openapi.json lacks the routes of http.app, whose own document could not be made", "error", err)
	}
	return document
}

// @Summary Get one of the viewer's files
// @ID getDocsFile
// @Tags System
// @Param file path string true "Its name."
// @Produce */*
// @Success 200 {string} string "The file"
// @Success 304 "The client's copy is current"
// @x-public true
// @Router /docs/{file} [get]

// @Summary Open the viewer of this document
// @ID getDocs
// @Tags System
// @Produce html
// @Success 200 {string} string "The page"
// @Success 304 "The client's copy is current"
// @x-public true
// @Router /docs [get]
func (s *Server) getViewer(w http.ResponseWriter, r *http.Request) error {
	name := cmp.Or(httpx.PathText(r, "file"), "index.html")
	content, gzipped, found := openapi.ViewerFile(name)
	if !found {
		return fault.New(fault.NotFound, "the viewer has no file %.100q", name)
	}
	if gzipped {
		w.Header().Add("Vary", "Accept-Encoding")
		var err error
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			w.Header().Set("Content-Encoding", "gzip")
		} else if content, err = gunzip(content); err != nil {
			return err
		}
	}
	// A project's own schemes may fetch their tokens from another server.
	targets := "'self'"
	if s.options.Security.Schemes != nil {
		targets = "*"
	}
	w.Header().Set("Content-Security-Policy", fmt.Sprintf(viewerPolicy, targets))
	serveFile(w, r, name, content)
	return nil
}

func gunzip(packed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

// serveFile lets a client keep its copy until an upgrade changes the content.
func serveFile(w http.ResponseWriter, r *http.Request, name string, content []byte) {
	tag := fmt.Sprintf(`"%.16x"`, sha256.Sum256(content))
	w.Header().Set("ETag", tag)
	w.Header().Set("Cache-Control", "no-cache")
	if strings.Contains(r.Header.Get("If-None-Match"), tag) {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	w.Header().Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(name)), "text/plain; charset=utf-8"))
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(content) // a client that has left needs no answer
}

// isPathOff reports whether the project has switched off the routes of a path in the document.
func (s *Server) isPathOff(pattern string) bool {
	return slices.ContainsFunc(s.routes, func(r route) bool { return r.pattern == pattern && s.isOff(r.switches) })
}

// Only swag reads these types. They describe JSON that a handler passes on from the engine, or reads or sends in parts.
var _ = []any{drawing{}, graphSchemas{}, newCron{}, cronPatch{}, foundItems{}}
