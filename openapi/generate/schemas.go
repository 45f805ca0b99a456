package main

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3conv"
)

const schemaPrefix = "#/components/schemas/"

// renamed has the types whose names say too little without their package. Generated clients use these names.
var renamed = map[string]string{
	"checkpoints.Capabilities": "CheckpointerCapabilities", "checkpoints.Outline": "CheckpointOutline", "checkpoints.Support": "CheckpointerSupport",
	"crons.Filter": "CronFilter", "crons.Search": "CronSearch", "crons.Preview": "SchedulePreview", "crons.PreviewRequest": "SchedulePreviewRequest",
	"protocol.Code": "ProtocolErrorCode", "protocol.Command": "ProtocolCommand", "protocol.Filter": "ProtocolFilter",
	"protocol.Reply": "ProtocolReply", "protocol.ReplyMeta": "ProtocolReplyMeta",
	"engines.Coordinates": "CheckpointChoice", "engines.Update": "SuperstepUpdate", "workers.Status": "WorkerStatus",
}

// publicName drops the suffix Response, which only tells a Go type from the row that it is made of.
func publicName(goName string) string {
	_, name, _ := strings.Cut(goName, ".")
	name = strings.TrimSuffix(name, "Response")
	return cmp.Or(renamed[goName], strings.ToUpper(name[:1])+name[1:])
}

// schemas finishes each schema on first meeting it, because what is required depends on whether it is asked for or answered.
type schemas struct {
	found, done openapi3.Schemas
	goNames     map[string]string
	err         error
}

func finishSchemas(document *openapi3.T) error {
	s := &schemas{found: document.Components.Schemas, done: openapi3.Schemas{}, goNames: map[string]string{}}
	var operations []*openapi3.Operation
	for _, item := range document.Paths.Map() {
		operations = slices.AppendSeq(operations, maps.Values(item.Operations()))
	}
	// Requests come first: a type that goes both ways must not ask a client for more than the server does.
	for _, operation := range operations {
		if operation.RequestBody != nil {
			s.finishContent(operation.RequestBody.Value.Content, false)
		}
	}
	for _, operation := range operations {
		for _, response := range operation.Responses.Map() {
			s.finishContent(response.Value.Content, true)
		}
		if s.takesSelect(operation) {
			s.allowSelection(operation.Responses.Value("200").Value.Content[jsonType].Schema)
		}
	}
	document.Components.Schemas = s.done
	return s.err
}

func (s *schemas) finishContent(content openapi3.Content, answered bool) {
	for _, media := range content {
		s.finish(media.Schema, answered)
	}
}

func (s *schemas) finish(ref *openapi3.SchemaRef, answered bool) {
	if ref == nil {
		return
	}
	if goName, named := strings.CutPrefix(ref.Ref, schemaPrefix); named {
		s.finishNamed(ref, goName, answered)
		return
	}
	schema := ref.Value
	for _, inner := range slices.Concat(schema.AllOf, schema.AnyOf, openapi3.SchemaRefs{schema.Items, schema.AdditionalProperties.Schema}) {
		s.finish(inner, answered)
	}
	all, jsonNames := map[string]notes{}, map[string]string{}
	for name, property := range schema.Properties {
		all[name] = take[notes](property.Value.Extensions, notesKey)
		jsonNames[all[name].GoName] = name
	}
	schema.Required = nil
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if all[name].Required || answered && all[name].Always {
			schema.Required = append(schema.Required, name)
		}
		s.finish(schema.Properties[name], answered)
		property := schema.Properties[name].Value
		property.Description = inJSONNames(property.Description, all[name].GoName, jsonNames)
		schema.Properties[name] = widen(property, all[name])
	}
	schema.Extensions, ref.Extensions = nil, nil
}

func (s *schemas) finishNamed(ref *openapi3.SchemaRef, goName string, answered bool) {
	if !strings.Contains(goName, ".") {
		return // it has been met before
	}
	name := publicName(goName)
	ref.Ref, ref.Value = schemaPrefix+name, nil
	switch other := s.goNames[name]; {
	case s.found[goName] == nil:
		s.err = fmt.Errorf("no annotation names %s", goName)
	case other == "":
		s.goNames[name], s.done[name] = goName, s.found[goName]
		s.finish(s.done[name], answered)
	case other != goName:
		s.err = fmt.Errorf("%s and %s would both be called %s: rename one in openapi/generate/schemas.go", goName, other, name)
	}
}

var capitalized = regexp.MustCompile(`\b[A-Z]\w*`)

// inJSONNames rewrites a field's comment for readers who know the fields by their JSON names.
func inJSONNames(comment, own string, jsonNames map[string]string) string {
	if !strings.Contains(comment, own) {
		return comment
	}
	return capitalized.ReplaceAllStringFunc(comment, func(word string) string {
		if name, ok := jsonNames[word]; ok {
			return "`" + name + "`"
		}
		return word
	})
}

// widen gives a property the forms that its Go type does not show.
func widen(property *openapi3.Schema, n notes) *openapi3.SchemaRef {
	if len(n.Types) > 0 {
		property.Type = new(openapi3.Types(n.Types))
		if slices.Contains(n.Types, openapi3.TypeArray) {
			property.Items = openapi3.NewStringSchema().NewRef()
		}
	}
	switch description := property.Description; {
	case n.OneOrMany:
		property.Description = ""
		property = &openapi3.Schema{Description: description, AnyOf: openapi3.SchemaRefs{property.NewRef(), property.Items}}
	case len(property.AllOf) == 1 && n.Nullable:
		property = orNull(property.AllOf[0])
		property.Description = description
	case len(property.AllOf) == 1 && description == "":
		return property.AllOf[0]
	case n.Nullable && property.Type != nil:
		if property.Nullable = true; property.Enum != nil {
			property.Enum = append(property.Enum, nil)
		}
	}
	openapi3conv.UpgradeSchema(property)
	return property.NewRef()
}

func orNull(ref *openapi3.SchemaRef) *openapi3.Schema {
	null := &openapi3.Schema{Type: &openapi3.Types{openapi3.TypeNull}}
	return &openapi3.Schema{AnyOf: openapi3.SchemaRefs{ref, null.NewRef()}}
}

func (s *schemas) named(ref *openapi3.SchemaRef) (string, *openapi3.SchemaRef) {
	name := strings.TrimPrefix(ref.Ref, schemaPrefix)
	return name, s.done[name]
}

func (s *schemas) takesSelect(operation *openapi3.Operation) bool {
	if body := operation.RequestBody; body != nil && body.Value.Content[jsonType] != nil {
		if _, schema := s.named(body.Value.Content[jsonType].Schema); schema != nil && schema.Value.Properties["select"] != nil {
			return true
		}
	}
	return slices.ContainsFunc(operation.Parameters, func(p *openapi3.ParameterRef) bool { return p.Value != nil && p.Value.Name == "select" })
}

// allowSelection points an answer at a copy of its schema in which any field may be missing.
func (s *schemas) allowSelection(answer *openapi3.SchemaRef) {
	if answer.Ref == "" {
		answer = answer.Value.Items
	}
	name, whole := s.named(answer)
	partial := *whole.Value
	partial.Required, partial.Description = nil, "The fields of "+name+" that `select` names, or without it all."
	s.done["Selected"+name], answer.Ref = partial.NewRef(), schemaPrefix+"Selected"+name
}
