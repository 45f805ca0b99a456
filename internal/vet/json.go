package vet

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
)

// json checks the objects that LangChain would turn into instances. It reads token by token, since
// a decoded value takes many times its size in memory.
func (r Rules) json(data []byte) error {
	in := json.NewDecoder(bytes.NewReader(data))
	in.UseNumber()
	_, err := r.jsonValue(in)
	return err
}

// maxPathParts is more than the number of parts in any class's id.
const maxPathParts = 16

// jsonValue checks the next value, and returns its text if it is a string or a short list of them.
func (r Rules) jsonValue(in *json.Decoder) (texts []string, err error) {
	token, err := in.Token()
	if text, ok := token.(string); ok {
		return []string{text}, nil
	}
	switch token {
	case json.Delim('{'):
		return nil, r.jsonObject(in)
	case json.Delim('['):
		onlyText := true
		for in.More() {
			item, err := r.jsonValue(in)
			if err != nil {
				return nil, err
			}
			onlyText = onlyText && len(item) == 1 && len(texts) < maxPathParts
			if onlyText {
				texts = append(texts, item[0])
			}
		}
		_, err = in.Token()
		if !onlyText {
			texts = nil
		}
	}
	return texts, err
}

// jsonObject checks the rest of an object. If a key is repeated the last one counts, as in both
// languages' parsers.
func (r Rules) jsonObject(in *json.Decoder) error {
	var marked bool
	var kind, id []string
	for in.More() {
		key, err := in.Token()
		if err != nil {
			return err
		}
		value, err := r.jsonValue(in)
		if err != nil {
			return err
		}
		switch key {
		case "lc":
			marked = true
		case "type":
			kind = value
		case "id":
			id = value
		}
	}
	_, err := in.Token()
	switch {
	case marked && slices.Contains(kind, "secret"):
		return errors.New("a value would read a secret from the environment")
	case marked && slices.Contains(kind, "constructor"):
		return r.check(classAt(id), "allowed_json_modules")
	default:
		return err
	}
}
