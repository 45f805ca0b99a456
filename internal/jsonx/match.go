package jsonx

import (
	"bytes"
	"encoding/json"
	"math/big"
	"slices"

	"github.com/tidwall/gjson"
)

// Contains is jsonb's @> for JSON that is not in a jsonb column: objects match
// key by key, arrays hold each wanted item, and scalars are equal.
func Contains(document, wanted json.RawMessage) bool {
	return contains(gjson.ParseBytes(document), gjson.ParseBytes(wanted))
}

func contains(have, want gjson.Result) bool {
	switch {
	case want.IsObject():
		if !have.IsObject() {
			return false
		}
		members := membersOf(have)
		for key, wanted := range membersOf(want) {
			if member, ok := members[key]; !ok || !contains(member, wanted) {
				return false
			}
		}
		return true
	case want.IsArray():
		if !have.IsArray() {
			return false
		}
		items := have.Array()
		for _, wanted := range want.Array() {
			if !slices.ContainsFunc(items, func(item gjson.Result) bool { return contains(item, wanted) }) {
				return false
			}
		}
		return true
	case have.Type != want.Type:
		return false
	case want.Type == gjson.Number:
		return sameNumber(have.Raw, want.Raw)
	default:
		return have.Str == want.Str
	}
}

// membersOf lets the last of repeated keys win, as jsonb does. gjson's Map keeps the first.
func membersOf(object gjson.Result) map[string]gjson.Result {
	members := map[string]gjson.Result{}
	for key, value := range object.ForEach {
		members[key.Str] = value
	}
	return members
}

func sameNumber(a, b string) bool {
	if a == b || isHuge(a) || isHuge(b) {
		return a == b
	}
	x, okX := new(big.Rat).SetString(a)
	y, okY := new(big.Rat).SetString(b)
	return okX && okY && x.Cmp(y) == 0
}

// Same reports whether two values have the same encoding, apart from white space.
func Same(a, b json.RawMessage) bool { return bytes.Equal(Encode(a), Encode(b)) }
