package openapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// appPrefix goes before a name of the app's that the server's own document has too.
const appPrefix = "App"

var methods = []string{"get", "put", "post", "delete", "options", "head", "patch", "trace"}

// App is the project's own routes, http.app.
type App struct {
	Document json.RawMessage
	// Reaches says whether requests for one of the document's paths can reach the app.
	Reaches func(path string) bool
	// Authenticated says that the routes are behind the server's auth.
	Authenticated bool
}

// WithApp adds the app's operations to a document. One that replaces a built-in operation takes its place.
func WithApp(builtIn json.RawMessage, app App) json.RawMessage {
	document := jsonx.AsObject(builtIn)
	components := jsonx.AsObject(document["components"])
	own, schemes := renameComponents(app.Document, components)
	for kind, members := range jsonx.AsObject(own["components"]) {
		components[kind] = jsonx.Merge(jsonx.AsObject(members), jsonx.AsObject(components[kind])).JSON()
	}
	document["components"] = components.JSON()

	paths := jsonx.AsObject(document["paths"])
	ids := operationIDs(paths)
	byShape := map[string]string{}
	for path := range paths {
		byShape[shapeOf(path)] = path
	}
	for path, item := range jsonx.AsObject(own["paths"]) {
		// A document may not have two paths that differ only in the names of their parameters.
		shown := cmp.Or(byShape[shapeOf(path)], path)
		merged := jsonx.Merge(jsonx.AsObject(paths[shown]))
		for method, raw := range jsonx.AsObject(item).Only(methods) {
			if operation := jsonx.AsObject(raw); operation != nil && app.Reaches(path) {
				renameParameters(operation, path, shown)
				merged[method] = app.fit(operation, ids, schemes)
				paths[shown] = merged.JSON()
			}
		}
	}
	document["paths"], document["tags"] = paths.JSON(), mergeTags(document["tags"], own["tags"])
	return document.JSON()
}

var pathParameter = regexp.MustCompile(`\{[^}]*\}`)

func shapeOf(path string) string { return pathParameter.ReplaceAllString(path, "{}") }

// renameParameters moves an operation between two paths of one shape.
func renameParameters(operation jsonx.Object, from, to string) {
	var parameters []jsonx.Object
	if from == to || json.Unmarshal(operation["parameters"], &parameters) != nil {
		return
	}
	before, after := pathParameter.FindAllString(from, -1), pathParameter.FindAllString(to, -1)
	for _, parameter := range parameters {
		if at := slices.Index(before, "{"+parameter.Text("name")+"}"); at >= 0 && parameter.Text("in") == "path" {
			parameter["name"] = jsonx.Encode(strings.Trim(after[at], "{}"))
		}
	}
	operation["parameters"] = jsonx.Encode(parameters)
}

// renameComponents returns the app's document with no component named as one in taken, and the new names of its security schemes.
func renameComponents(document json.RawMessage, taken jsonx.Object) (_ jsonx.Object, schemes map[string]string) {
	schemes = map[string]string{}
	components := jsonx.AsObject(jsonx.AsObject(document)["components"])
	var references []string
	for kind, raw := range components {
		members, others := jsonx.AsObject(raw), jsonx.AsObject(taken[kind])
		for _, name := range slices.Sorted(maps.Keys(members)) {
			if others[name] == nil {
				continue
			}
			renamed := name
			for others[renamed] != nil || members[renamed] != nil {
				renamed = appPrefix + renamed
			}
			members[renamed] = members[name]
			delete(members, name)
			references = append(references, reference(kind, name), reference(kind, renamed))
			if kind == "securitySchemes" {
				schemes[name] = renamed
			}
		}
		components[kind] = members.JSON()
	}
	whole := jsonx.Merge(jsonx.AsObject(document), jsonx.Object{"components": components.JSON()})
	// As text, because a discriminator's mapping refers to a schema without "$ref".
	return jsonx.AsObject([]byte(strings.NewReplacer(references...).Replace(string(whole.JSON())))), schemes
}

func reference(kind, name string) string { return `"#/components/` + kind + "/" + name + `"` }

func operationIDs(paths jsonx.Object) map[string]bool {
	ids := map[string]bool{}
	for _, item := range paths {
		for _, operation := range jsonx.AsObject(item) {
			ids[jsonx.AsObject(operation).Text("operationId")] = true
		}
	}
	return ids
}

// fit gives an operation an id that no built-in one has, and says which credentials it needs.
func (app App) fit(operation jsonx.Object, takenIDs map[string]bool, schemes map[string]string) json.RawMessage {
	if id := operation.Text("operationId"); id != "" && takenIDs[id] {
		operation["operationId"] = jsonx.Encode("app_" + id)
	}
	required := operation["security"]
	for name, renamed := range schemes {
		required = bytes.ReplaceAll(required, append(jsonx.Encode(name), ':'), append(jsonx.Encode(renamed), ':'))
	}
	if len(required) > 0 {
		operation["security"] = required
	} else if !app.Authenticated {
		operation["security"] = jsonx.Array(nil)
	}
	return operation.JSON()
}

func mergeTags(builtIn, own json.RawMessage) json.RawMessage {
	var tags, added []jsonx.Object
	_, _ = json.Unmarshal(builtIn, &tags), json.Unmarshal(own, &added) // an app need not describe its tags
	for _, tag := range added {
		if !slices.ContainsFunc(tags, func(other jsonx.Object) bool { return other.Text("name") == tag.Text("name") }) {
			tags = append(tags, tag)
		}
	}
	return jsonx.Encode(tags)
}
