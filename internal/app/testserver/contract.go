package testserver

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/openapi"
)

// Checked returns a client that fails the test if a response to Do is not as the OpenAPI document says.
// It is stricter than the document: an object may have no field that is not described.
func (c Client) Checked() Client {
	c.checked = true
	return c
}

// operation is a route of the document. Its responses are by status.
type operation struct {
	route     *regexp.Regexp
	Responses map[string]struct {
		Content map[string]struct{ Schema json.RawMessage }
	}
}

type contract struct {
	operations []operation
	schemas    json.RawMessage
	// validators has a func() (*jsonschema.Resolved, error) for the text of each schema that has been used.
	validators sync.Map
}

var loadContract = sync.OnceValues(func() (*contract, error) {
	var document struct {
		Paths      map[string]map[string]operation
		Components struct{ Schemas any }
	}
	text := string(openapi.Document(openapi.Deployment{Disables: func(string) bool { return false }}))
	if err := json.Unmarshal([]byte(strings.ReplaceAll(text, "#/components/schemas/", "#/$defs/")), &document); err != nil {
		return nil, err
	}
	tighten(document.Components.Schemas)
	c := &contract{schemas: jsonx.Encode(document.Components.Schemas)}
	parameter := regexp.MustCompile(`\{\w+\}`)
	// A literal segment sorts before a parameter, and wins as it does in the router.
	for _, path := range slices.Sorted(maps.Keys(document.Paths)) {
		for method, found := range document.Paths[path] {
			found.route = regexp.MustCompile("^" + strings.ToUpper(method) + " " + parameter.ReplaceAllString(path, "[^/?]+") + `(\?|$)`)
			c.operations = append(c.operations, found)
		}
	}
	return c, nil
})

// formatPatterns stand in for formats, which the validator ignores.
var formatPatterns = map[string]string{
	"uuid":      `^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`,
	"date-time": `^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$`,
}

// tighten makes a schema refuse fields that it does not describe, and text in the wrong format.
func tighten(schema any) {
	switch schema := schema.(type) {
	case []any:
		for _, item := range schema {
			tighten(item)
		}
	case map[string]any:
		for _, member := range schema {
			tighten(member)
		}
		if schema["properties"] != nil && schema["additionalProperties"] == nil {
			schema["additionalProperties"] = false
		}
		if format, _ := schema["format"].(string); formatPatterns[format] != "" {
			schema["pattern"] = formatPatterns[format]
		}
	}
}

func checkDocumented(method, path string, response Response) error {
	c, err := loadContract()
	if err != nil {
		return err
	}
	at := slices.IndexFunc(c.operations, func(o operation) bool { return o.route.MatchString(method + " " + path) })
	if at < 0 {
		return nil
	}
	documented, ok := c.operations[at].Responses[strconv.Itoa(response.Status)]
	if !ok && response.Status >= http.StatusMultipleChoices {
		documented, ok = c.operations[at].Responses["default"]
	}
	if !ok {
		return errors.New("the status is not documented")
	}
	if documented.Content == nil && response.Body == "" {
		return nil
	}
	mediaType, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
	media, ok := documented.Content[mediaType]
	if _, anyType := documented.Content["*/*"]; !ok && !anyType {
		return fmt.Errorf("a body of type %q is not documented", mediaType)
	}
	if !ok || mediaType != "application/json" {
		return nil
	}
	return c.validate(media.Schema, response.Body)
}

var unicodeEscape = regexp.MustCompile(`\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F]..)|.)`)

func (c *contract) validate(schema json.RawMessage, body string) error {
	// Go's decoder mends both of these, but other languages' do not.
	if !utf8.ValidString(body) || slices.ContainsFunc(unicodeEscape.FindAllStringSubmatch(body, -1), func(m []string) bool { return m[1] != "" }) {
		return errors.New("the body is not UTF-8, or has half a surrogate pair")
	}
	var value any
	if err := json.Unmarshal([]byte(body), &value); err != nil {
		return err
	}
	resolve, _ := c.validators.LoadOrStore(string(schema), sync.OnceValues(func() (*jsonschema.Resolved, error) {
		var root jsonschema.Schema
		if err := json.Unmarshal(jsonx.Merge(jsonx.AsObject(schema), c.definitionsFor(schema)).JSON(), &root); err != nil {
			return nil, err
		}
		return root.Resolve(nil)
	}))
	validator, err := resolve.(func() (*jsonschema.Resolved, error))()
	if err != nil {
		return err
	}
	return validator.Validate(value)
}

var reference = regexp.MustCompile(`"#/\$defs/([^"]+)"`)

// definitionsFor leaves out the definitions that a schema does not reach, because compiling them all is slow.
func (c *contract) definitionsFor(schema json.RawMessage) jsonx.Object {
	all, reached := jsonx.AsObject(c.schemas), jsonx.Object{}
	for todo := []json.RawMessage{schema}; len(todo) > 0; todo = todo[1:] {
		for _, match := range reference.FindAllSubmatch(todo[0], -1) {
			if name := string(match[1]); reached[name] == nil {
				reached[name] = all[name]
				todo = append(todo, all[name])
			}
		}
	}
	return jsonx.Object{"$defs": reached.JSON()}
}
