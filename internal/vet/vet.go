// Package vet rejects serialized values that would make a graph library run code of their author's
// choosing. By default LangGraph calls whatever a checkpoint names, which is safe only if LangGraph
// itself wrote every checkpoint.
package vet

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// maxDepth is above what the libraries' serializers write.
const maxDepth = 1024

// safe has, by module, the classes that LangGraph builds even in its strict mode.
var safe = map[string]string{
	"builtins":       "set frozenset",
	"collections":    "deque",
	"datetime":       "datetime date time timedelta timezone",
	"decimal":        "Decimal",
	"ipaddress":      "IPv4Address IPv4Interface IPv4Network IPv6Address IPv6Interface IPv6Network",
	"pathlib":        "Path PosixPath WindowsPath",
	"pathlib._local": "Path PosixPath WindowsPath",
	"re":             "compile",
	"uuid":           "UUID",
	"zoneinfo":       "ZoneInfo",

	"langchain_core.documents.base":    "Document",
	"langchain_core.messages.ai":       "AIMessage AIMessageChunk",
	"langchain_core.messages.base":     "BaseMessage BaseMessageChunk",
	"langchain_core.messages.chat":     "ChatMessage ChatMessageChunk",
	"langchain_core.messages.function": "FunctionMessage FunctionMessageChunk",
	"langchain_core.messages.human":    "HumanMessage HumanMessageChunk",
	"langchain_core.messages.modifier": "RemoveMessage",
	"langchain_core.messages.system":   "SystemMessage SystemMessageChunk",
	"langchain_core.messages.tool":     "ToolMessage ToolMessageChunk",
	"langgraph.store.base":             "Item GetOp",
	"langgraph.types":                  "Command Interrupt Overwrite PregelTask Send StateSnapshot TimeoutPolicy",

	// As JavaScript names them.
	"":                         "Error Map RegExp Set Uint8Array",
	"langchain_core.documents": "Document",
	"langchain_core.messages": "AIMessage AIMessageChunk ChatMessage ChatMessageChunk FunctionMessage FunctionMessageChunk " +
		"HumanMessage HumanMessageChunk RemoveMessage SystemMessage SystemMessageChunk ToolMessage ToolMessageChunk",
}

type class struct{ module, name string }

// Rules lists the classes that a value may name.
type Rules struct {
	allowed map[class]bool
}

// New allows the safe classes and those in the project's lists, such as [["shop", "graph", "Item"]].
// A setting of true, which allows everything to the project's own data, adds nothing.
func New(lists ...json.RawMessage) Rules {
	rules := Rules{allowed: map[class]bool{}}
	for module, names := range safe {
		for name := range strings.FieldsSeq(names) {
			rules.allowed[class{module, name}] = true
		}
	}
	for _, list := range lists {
		var paths [][]string
		_ = json.Unmarshal(list, &paths)
		for _, path := range paths {
			rules.allowed[classAt(path)] = len(path) > 0
		}
	}
	return rules
}

func classAt(path []string) class {
	if len(path) == 0 {
		return class{}
	}
	return class{strings.Join(path[:len(path)-1], "."), path[len(path)-1]}
}

func (r Rules) check(c class, setting string) error {
	if r.allowed[c] {
		return nil
	}
	return fmt.Errorf("a value would call %.200q, which is not in checkpointer.serde.%s: list it there, or use `cairn import` if you trust the archive",
		c.module+"."+c.name, setting)
}

// Value checks the output of a serializer.
func (r Rules) Value(serializedAs string, data []byte) error {
	switch serializedAs {
	case "null", "bytes", "bytearray":
		return nil
	case "msgpack":
		return r.msgpack(data, 0)
	case "json":
		if err := JSON(data); err != nil {
			return err
		}
		return r.json(data)
	default:
		return fmt.Errorf("a value is serialized as %.40q, which cannot be shown to be harmless: use `cairn import` if you trust the archive", serializedAs)
	}
}

// JSON checks that data can be sent to a client as it is.
func JSON(data []byte) error {
	if !utf8.Valid(data) || !json.Valid(data) || jsonx.Depth(data) > maxDepth {
		return errors.New("a value that should be JSON is not")
	}
	return nil
}
