package tracing

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// marshalJSON gives OTLP's JSON, which differs from Protobuf's in that enums are numbers and ids are hexadecimal.
func marshalJSON(message proto.Message) ([]byte, error) {
	standard, err := protojson.MarshalOptions{UseEnumNumbers: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	// No number loses digits on this round trip, because those of 64 bits are written as strings.
	var document any
	if err := json.Unmarshal(standard, &document); err != nil {
		return nil, err
	}
	idsToHex(document)
	return json.Marshal(document)
}

// idsToHex cannot take an attribute for an id, because an attribute's name is never a key.
func idsToHex(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			idsToHex(item)
		}
	case map[string]any:
		for key, member := range value {
			if text, ok := member.(string); ok && (key == "traceId" || key == "spanId" || key == "parentSpanId") {
				id, _ := base64.StdEncoding.DecodeString(text)
				value[key] = hex.EncodeToString(id)
			}
			idsToHex(member)
		}
	}
}
