// Package openapi has the generated OpenAPI document, fits it to a deployment, and has the page that shows it.
package openapi

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// generated describes a server with built-in auth and every route.
//
//go:embed openapi.json
var generated []byte

// Deployment is what the document depends on.
type Deployment struct {
	Version, MountPrefix string
	// Guarded is false without auth.
	Guarded  bool
	Security Security
	// Disables says whether the configuration removes a path.
	Disables func(path string) bool
}

// Document describes the deployment.
func Document(d Deployment) json.RawMessage {
	document := jsonx.AsObject(jsonx.Encode(json.RawMessage(generated)))
	document["info"] = jsonx.Merge(jsonx.AsObject(document["info"]), jsonx.Object{"version": jsonx.Encode(d.Version)}).JSON()
	document["servers"] = jsonx.Encode([]map[string]string{{"url": cmp.Or(d.MountPrefix, "/")}})

	components := jsonx.AsObject(document["components"])
	switch {
	case d.Security.Schemes != nil:
		components["securitySchemes"], document["security"] = d.Security.Schemes.JSON(), jsonx.Encode(d.Security.Required)
	case !d.Guarded:
		delete(components, "securitySchemes")
		delete(document, "security")
	}
	document["components"] = components.JSON()

	paths, used := jsonx.Object{}, map[string]bool{}
	for path, item := range jsonx.AsObject(document["paths"]) {
		if !d.Disables(path) {
			paths[path] = d.fit(path, jsonx.AsObject(item), used)
		}
	}
	document["paths"] = paths.JSON()

	var tags []jsonx.Object
	_ = json.Unmarshal(document["tags"], &tags) // the generator has checked them
	document["tags"] = jsonx.Encode(slices.DeleteFunc(tags, func(tag jsonx.Object) bool { return !used[tag.Text("name")] }))
	return document.JSON()
}

// fit gives a path's operations the project's own requirements, and notes their tags in used.
func (d Deployment) fit(path string, item jsonx.Object, used map[string]bool) json.RawMessage {
	for method, raw := range item {
		operation := jsonx.AsObject(raw)
		var tags []string
		_ = json.Unmarshal(operation["tags"], &tags)
		for _, tag := range tags {
			used[tag] = true
		}
		for name, required := range d.Security.Paths[path] {
			if strings.EqualFold(name, method) {
				operation["security"] = jsonx.Encode(required)
				item[method] = operation.JSON()
			}
		}
	}
	return item.JSON()
}
