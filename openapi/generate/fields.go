package main

import (
	"cmp"
	"encoding/json"
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-openapi/spec"
	"github.com/swaggo/swag"
)

// notesKey carries a field's notes through the conversion.
const notesKey = "x-notes"

// notes are what Swagger 2.0 cannot say of a field, or what depends on where its struct is used.
type notes struct {
	GoName string
	// Required is for requests, and Always for answers.
	Required, Always bool
	Nullable         bool
	// OneOrMany is a list that may be given as its one item.
	OneOrMany bool
	Types     []string
}

// field reads a struct's field as internal/decode and encoding/json do. swag's own reader knows neither their types nor all their tags.
type field struct {
	*ast.Field
	tag reflect.StructTag
	// name and options are those of the json tag.
	name    string
	options []string
}

func newField(_ *swag.Parser, declared *ast.Field) swag.FieldParser {
	declared.Type = documentedType(declared.Type)
	f := &field{Field: declared}
	if declared.Tag != nil {
		f.tag = reflect.StructTag(strings.Trim(declared.Tag.Value, "`"))
	}
	parts := strings.Split(f.tag.Get("json"), ",")
	f.name, f.options = parts[0], parts[1:]
	return f
}

// documentedType replaces each jsonx.Encoded[T] by T.
func documentedType(goType ast.Expr) ast.Expr {
	switch t := goType.(type) {
	case *ast.IndexExpr:
		if types.ExprString(t.X) == "jsonx.Encoded" {
			return t.Index
		}
	case *ast.ArrayType:
		t.Elt = documentedType(t.Elt)
	case *ast.MapType:
		t.Value = documentedType(t.Value)
	}
	return goType
}

func (f *field) ShouldSkip() bool { return f.name == "-" || f.name == "" && f.Names != nil }

// FieldNames has none for an embedded struct.
func (f *field) FieldNames() ([]string, error) { return strings.Fields(f.name), nil }
func (f *field) FirstTagValue(string) string   { return "" }
func (f *field) FormName() string              { return "" }
func (f *field) HeaderName() string            { return "" }
func (f *field) PathName() string              { return "" }
func (f *field) IsRequired() (bool, error)     { return f.tag.Get("validate") == "required", nil }

func (f *field) CustomSchema() (*spec.Schema, error) {
	if slices.Contains(f.options, "string") {
		return spec.StringProperty(), nil
	}
	return knownSchema(strings.TrimPrefix(types.ExprString(f.Type), "*")), nil
}

// knownSchema returns nil for a type that swag is to look up.
func knownSchema(goType string) *spec.Schema {
	switch goType {
	case "json.RawMessage", "any":
		return &spec.Schema{}
	case "jsonx.Object":
		return spec.MapProperty(nil)
	case "float64":
		return spec.Float64Property()
	case "uuid.UUID":
		return spec.StrFmtProperty("uuid")
	case "time.Time", "jsonx.Timestamp":
		return spec.DateTimeProperty()
	case "decode.Strings":
		return spec.ArrayProperty(spec.StringProperty())
	case "decode.Objects":
		return spec.ArrayProperty(knownSchema("jsonx.Object"))
	}
	for prefix, container := range map[string]func(*spec.Schema) *spec.Schema{"[]": spec.ArrayProperty, "map[string]": spec.MapProperty} {
		if item, ok := strings.CutPrefix(goType, prefix); ok && knownSchema(item) != nil {
			return container(knownSchema(item))
		}
	}
	return nil
}

func (f *field) ComplementSchema(schema *spec.Schema) error {
	if swag.IsRefSchema(schema) {
		*schema = *spec.ComposedSchema(*schema)
	}
	schema.Description = strings.Join(strings.Fields(cmp.Or(f.Doc.Text(), f.Comment.Text())), " ")
	schema.Default, schema.Example = f.value("default", schema), f.value("example", schema)
	schema.Format = cmp.Or(f.tag.Get("format"), schema.Format)
	item := schema
	if schema.Type.Contains("array") {
		schema.MinItems, schema.MaxItems = number[int64](f.tag, "minItems"), number[int64](f.tag, "maxItems")
		item = schema.Items.Schema
	}
	item.Minimum, item.Maximum = number[float64](f.tag, "minimum"), number[float64](f.tag, "maximum")
	for _, choice := range f.list("enums") {
		item.Enum = append(item.Enum, choice)
	}
	goType := types.ExprString(f.Type)
	required, err := f.IsRequired()
	always := !slices.Contains(f.options, "omitempty") && !slices.Contains(f.options, "omitzero")
	schema.Extensions = spec.Extensions{notesKey: notes{
		GoName: f.Names[0].Name, Required: required, Always: always, Types: f.list("types"),
		OneOrMany: goType == "decode.Strings" || goType == "decode.Objects",
		Nullable:  always && !required && strings.HasPrefix(goType, "*") || f.tag.Get("nullable") == "true",
	}}
	return err
}

func (f *field) list(key string) []string {
	return strings.FieldsFunc(f.tag.Get(key), func(r rune) bool { return r == ',' })
}

// value reads a tag as JSON, or else as text.
func (f *field) value(key string, schema *spec.Schema) (value any) {
	if text, ok := f.tag.Lookup(key); ok && (schema.Type.Contains("string") || json.Unmarshal([]byte(text), &value) != nil) {
		return text
	}
	return value
}

func number[T int64 | float64](tag reflect.StructTag, key string) *T {
	parsed, err := strconv.ParseFloat(tag.Get(key), 64)
	if err != nil {
		return nil
	}
	return new(T(parsed))
}
