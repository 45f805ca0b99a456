package api

import (
	"bytes"
	"cmp"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"strings"

	"github.com/go-chi/chi/v5"
	"github.com/klauspost/compress/gzhttp"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/web"
)

// consolePolicy lets the page run its own files and talk to this server, and nothing else.
const consolePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' data:; " +
	"connect-src 'self'; base-uri 'self'; form-action 'none'; frame-ancestors 'none'"

// @Summary Get one of the console's views or files
// @ID getConsoleFile
// @Tags System
// @Param path path string true "A view, or a file under `assets/`."
// @Produce */*
// @Success 200 {string} string "The page or the file"
// @x-public true
// @Router /console/{path} [get]

// getConsole answers with a built file, or for any view's URL with the page.
//
// @Summary Open the console
// @ID getConsole
// @Tags System
// @Produce html
// @Success 200 {string} string "The page"
// @x-public true
// @Router /console [get]
func (s *Server) getConsole(w http.ResponseWriter, r *http.Request) error {
	name, caching := chi.URLParam(r, "*"), "public, max-age=31536000, immutable"
	content, err := fs.ReadFile(web.Files, path.Join("dist", name))
	switch isAsset := strings.HasPrefix(name, "assets/"); {
	case isAsset && err != nil:
		return fault.New(fault.NotFound, "the console has no file %.100q; reload the page", name)
	case !isAsset:
		if content, err = consolePage(r); err != nil {
			return err
		}
		name, caching = "index.html", "no-cache"
	}
	w.Header().Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(name)), http.DetectContentType(content)))
	w.Header().Set("Cache-Control", caching)
	w.Header().Set("Content-Security-Policy", consolePolicy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Referrer-Policy", "no-referrer")
	gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(content) // a client that has left needs no answer
	})).ServeHTTP(w, r)
	return nil
}

// consolePage gives the page a relative base, so that it finds its files and the API behind any prefix or proxy.
func consolePage(r *http.Request) ([]byte, error) {
	base := "console/"
	if httpx.HasParameter(r, "*") {
		base = "./" + strings.Repeat("../", strings.Count(chi.URLParam(r, "*"), "/"))
	}
	page, err := fs.ReadFile(web.Files, "dist/index.html")
	return bytes.Replace(page, []byte(`<base href="/console/"`), []byte(`<base href="`+base+`"`), 1), err
}
