package api

import (
	"errors"
	"fmt"
	"html"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzhttp"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/uibundle"
)

type componentRequest struct {
	// Name is a key of the default export of the namespace's file.
	Name string `json:"name" validate:"required"`
}

// inAttribute keeps a JSON string inside a single-quoted attribute. It also hides braces, because
// the client replaces the first {{shadowRootId}} that it finds.
var inAttribute = strings.NewReplacer(`'`, `\u0027`, `&`, `\u0026`, `<`, `\u003c`, `>`, `\u003e`, `{`, `\u007b`)

// @Summary Get the HTML that loads a UI component
// @Description `LoadExternalComponent` of the JavaScript SDK puts it in a shadow root.
// @ID getUIComponent
// @Tags Generative UI
// @Param namespace path string true "A key of `ui` in `langgraph.json`."
// @Param body body componentRequest true "The component."
// @x-example {"name": "weather"}
// @Produce html
// @Success 200 {string} string "A link for each stylesheet, and a script tag"
// @Router /ui/{namespace} [post]
func (s *Server) getUIComponent(w http.ResponseWriter, r *http.Request) error {
	body, err := httpx.Body[componentRequest](r)
	if err != nil {
		return err
	}
	bundle, err := s.uiBundle(r)
	if err != nil {
		return err
	}
	folder := originOf(r) + s.options.Routes.MountPrefix + "/ui/" + url.PathEscape(httpx.PathText(r, "namespace")) + "/"
	var tags strings.Builder
	for _, file := range slices.Sorted(maps.Keys(bundle.Files)) {
		if path.Ext(file) == ".css" {
			fmt.Fprintf(&tags, "<link rel=\"stylesheet\" href=\"%s\" />\n", html.EscapeString(folder+file))
		}
	}
	fmt.Fprintf(&tags, `<script src="%s" onload='%s.render(%s, "{{shadowRootId}}")'></script>`,
		html.EscapeString(folder+uibundle.Script), bundle.Global, inAttribute.Replace(string(jsonx.Encode(body.Name))))
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = w.Write([]byte(tags.String())) // a client that has left needs no answer
	return nil
}

// originOf leaves the scheme to the page, since TLS ends at a proxy. On the developer's machine it
// names http, because a page that is served over https, such as Studio, may call a local server.
func originOf(r *http.Request) string {
	isLocal := slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, (&url.URL{Host: r.Host}).Hostname())
	if isLocal && r.TLS == nil && r.Header.Get("X-Forwarded-Proto") != "https" {
		return "http://" + r.Host
	}
	return "//" + r.Host
}

// @Summary Get a file of the UI components
// @ID getUIFile
// @Tags Generative UI
// @Param namespace path string true "A key of `ui` in `langgraph.json`."
// @Param file path string true "`entrypoint.js` or `entrypoint.css`."
// @Produce */*
// @Success 200 {string} string "The file"
// @Success 304 "The client's copy is current"
// @x-public true
// @Router /ui/{namespace}/{file} [get]
func (s *Server) getUIFile(w http.ResponseWriter, r *http.Request) error {
	bundle, err := s.uiBundle(r)
	if err != nil {
		return err
	}
	name := httpx.PathText(r, "file")
	content, found := bundle.Files[name]
	if !found {
		return fault.New(fault.NotFound, "the UI components have no file %.100q", name)
	}
	gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serveFile(w, r, name, content)
	})).ServeHTTP(w, r)
	return nil
}

// uiBundle shows why a build failed only on the developer's machine, since that quotes paths and source.
func (s *Server) uiBundle(r *http.Request) (uibundle.Bundle, error) {
	bundle, err := s.options.UI.Get(r.Context(), httpx.PathText(r, "namespace"))
	switch {
	case !errors.Is(err, uibundle.ErrNotBuilt):
		return bundle, err
	case s.options.LocalOnly:
		return bundle, fault.New(fault.Unsupported, "%w", err)
	default:
		return bundle, fault.New(fault.Unsupported, "%w; the server's log says why", uibundle.ErrNotBuilt)
	}
}
