package mcp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// maxToolName is the length that model providers accept, which is less than MCP allows.
const maxToolName = 64

var (
	invalidInToolName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)
	anyObject         = json.RawMessage(`{"type":"object"}`)
)

// tool is an assistant as MCP clients know it.
type tool struct {
	name      string
	assistant resources.Assistant
}

// toolsOf takes assistants oldest first, so that a new one never takes the name of another.
func toolsOf(assistants []resources.Assistant) (tools []tool) {
	taken := map[string]bool{}
	for _, assistant := range assistants {
		name := cmp.Or(strings.Trim(invalidInToolName.ReplaceAllString(assistant.Name, "_"), "_"), "assistant")
		name = name[:min(len(name), maxToolName)]
		if taken[name] {
			id := strings.ReplaceAll(assistant.ID.String(), "-", "")
			name = name[:min(len(name), maxToolName-len(id)-1)] + "_" + id
		}
		if !taken[name] {
			taken[name], tools = true, append(tools, tool{name, assistant})
		}
	}
	return tools
}

func (t tool) described(taken parameters) *sdk.Tool {
	described := &sdk.Tool{Name: t.name, Title: t.assistant.Name, InputSchema: taken.schema.JSON()}
	if t.assistant.Description != nil {
		described.Description = *t.assistant.Description
	}
	return described
}

// parameters is how a tool's arguments, always an object, stand for a run's input and context.
type parameters struct {
	schema jsonx.Object
	// wrapped says that the input is no object, and so is the argument "input".
	wrapped bool
	// hasContext says that the argument "context" is the run's, and no part of the input.
	hasContext bool
	// internal has the keys of the state that the output schema leaves out.
	internal []string
}

// parametersOf takes an assistant's schemas.
func parametersOf(schemas jsonx.Object) parameters {
	definitions := jsonx.Object{}
	input := hoist(schemas["input_schema"], "", definitions)
	p := parameters{schema: input, wrapped: input.Text("type") != "object" && !jsonx.IsNull(schemas["input_schema"])}
	properties := jsonx.Merge(jsonx.AsObject(input["properties"]))
	if p.wrapped {
		p.schema, properties = jsonx.Object{"required": jsonx.Encode([]string{"input"})}, jsonx.Object{"input": input.JSON()}
	}
	p.hasContext = properties["context"] == nil && !jsonx.IsNull(schemas["context_schema"])
	if p.hasContext {
		context := hoist(schemas["context_schema"], "context.", definitions)
		delete(context, "required") // the assistant may have those
		properties["context"] = context.JSON()
	}
	p.schema["type"], p.schema["properties"] = jsonx.Encode("object"), properties.JSON()
	if len(definitions) > 0 {
		p.schema["$defs"] = definitions.JSON()
	}
	p.internal = internalKeys(schemas)
	return p
}

func internalKeys(schemas jsonx.Object) (keys []string) {
	propertiesOf := func(name string) jsonx.Object {
		return jsonx.AsObject(hoist(schemas[name], "", jsonx.Object{})["properties"])
	}
	output := propertiesOf("output_schema")
	for key := range propertiesOf("state_schema") {
		if len(output) > 0 && output[key] == nil {
			keys = append(keys, key)
		}
	}
	return keys
}

// hoist moves a schema's definitions out, with prefix before their names, so that it can be part of another.
func hoist(raw json.RawMessage, prefix string, definitions jsonx.Object) jsonx.Object {
	const local = "#/$defs/"
	schema := jsonx.Merge(jsonx.AsObject(bytes.ReplaceAll(raw, []byte(`"`+local), []byte(`"`+local+prefix))))
	for name, definition := range jsonx.AsObject(schema["$defs"]) {
		definitions[prefix+name] = definition
	}
	delete(schema, "$defs")
	if name, ok := strings.CutPrefix(schema.Text("$ref"), local); ok {
		delete(schema, "$ref")
		return jsonx.Merge(jsonx.AsObject(definitions[name]), schema)
	}
	return schema
}

func (p parameters) runRequest(arguments jsonx.Object) jsonx.Object {
	body, input := jsonx.Object{}, jsonx.Merge(arguments)
	if p.hasContext {
		body["context"] = input["context"]
		delete(input, "context")
	}
	body["input"] = input.JSON()
	if p.wrapped {
		body["input"] = input["input"]
	}
	return body
}

func failedCall(text string) *sdk.CallToolResult {
	return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{&sdk.TextContent{Text: text}}}
}

// resultOf takes what a client that waits for a run is given.
func (p parameters) resultOf(values json.RawMessage) *sdk.CallToolResult {
	values = jsonx.ForClients(values)
	state := jsonx.AsObject(values)
	if state["__error__"] != nil {
		failure := jsonx.AsObject(state["__error__"])
		return failedCall(failure.Text("error") + ": " + failure.Text("message"))
	}
	if state["__interrupt__"] != nil {
		return failedCall("the run paused for an answer, which a tool call cannot give: " + string(state["__interrupt__"]))
	}
	for _, key := range p.internal {
		delete(state, key)
	}
	if len(p.internal) > 0 {
		values = state.JSON()
	}
	text := &sdk.TextContent{Text: string(values)}
	result := &sdk.CallToolResult{Content: []sdk.Content{text}}
	if bytes.HasPrefix(values, []byte("{")) {
		result.StructuredContent = values
	} else {
		_ = json.Unmarshal(values, &text.Text) // a string goes without its quotes
	}
	return result
}
