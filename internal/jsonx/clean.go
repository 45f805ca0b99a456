package jsonx

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
)

// maxIndexedNumber bounds the digits and exponent of a number in jsonb, well inside numeric's range.
const maxIndexedNumber = 4000

// CleanText makes a string fit for a text column: NUL becomes U+FFFD.
func CleanText(text string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\uFFFD"), "\uFFFD")
}

// ReplaceLoneSurrogates replaces each escaped half of a surrogate pair with U+FFFD,
// because strict parsers, the Python SDK's among them, refuse a reply that has one.
func ReplaceLoneSurrogates(raw []byte) []byte { return replaceEscapes(raw, false) }

// ForIndex returns a copy of valid JSON that jsonb accepts. NUL and lone
// surrogates become U+FFFD, and numbers beyond its range become strings.
// Filters go through it too, so such values still match themselves.
func ForIndex(raw json.RawMessage) json.RawMessage {
	return quoteNumbers(replaceEscapes(raw, true), isHuge)
}

// ForClients turns numbers that overflow a double into strings. The Python SDK refuses
// a reply that has one, so a single thread's metadata would make every search fail.
func ForClients(raw json.RawMessage) json.RawMessage {
	return quoteNumbers(raw, func(number string) bool {
		if len(number) < 300 && !strings.ContainsAny(number, "eE") {
			return false
		}
		value, _ := strconv.ParseFloat(number, 64)
		return math.IsInf(value, 0)
	})
}

func replaceEscapes(raw []byte, nulToo bool) []byte {
	if !bytes.Contains(raw, []byte(`\u`)) {
		return raw
	}
	out := bytes.Clone(raw)
	for i := 0; i < len(out); i++ {
		if out[i] != '\\' {
			continue
		}
		switch unit := escapeAt(out, i); {
		case utf16.DecodeRune(unit, escapeAt(out, i+6)) != '\uFFFD':
			i += 6
		case utf16.IsSurrogate(unit), unit == 0 && nulToo:
			copy(out[i:], `\ufffd`)
		}
		i++
	}
	return out
}

// escapeAt returns the code unit of a \uXXXX escape at i, or -1.
func escapeAt(raw []byte, i int) rune {
	if i+6 > len(raw) || raw[i] != '\\' || raw[i+1] != 'u' {
		return -1
	}
	unit, err := strconv.ParseUint(string(raw[i+2:i+6]), 16, 16)
	if err != nil {
		return -1
	}
	return rune(unit)
}

func quoteNumbers(raw []byte, unfit func(number string) bool) []byte {
	var out []byte
	copied := 0
	for i := 0; i < len(raw); i++ {
		switch c := raw[i]; {
		case c == '"':
			i = endOfString(raw, i)
		case c == '-' || c >= '0' && c <= '9':
			end := i
			for end < len(raw) && strings.IndexByte("+-.0123456789eE", raw[end]) >= 0 {
				end++
			}
			if unfit(string(raw[i:end])) {
				out = strconv.AppendQuote(append(out, raw[copied:i]...), string(raw[i:end]))
				copied = end
			}
			i = end - 1
		}
	}
	if out == nil {
		return raw
	}
	return append(out, raw[copied:]...)
}

func isHuge(number string) bool {
	if at := strings.IndexAny(number, "eE"); at >= 0 {
		exponent, err := strconv.Atoi(number[at+1:])
		if err != nil || exponent > maxIndexedNumber || exponent < -maxIndexedNumber {
			return true
		}
	}
	return len(number) > maxIndexedNumber
}

// endOfString returns the index of the quote that closes the string opened at start.
func endOfString(raw []byte, start int) int {
	for i := start; ; {
		next := bytes.IndexByte(raw[i+1:], '"')
		if next < 0 {
			return len(raw)
		}
		i += next + 1
		plain := i - 1
		for raw[plain] == '\\' {
			plain--
		}
		if backslashes := i - 1 - plain; backslashes%2 == 0 {
			return i
		}
	}
}

// Depth returns how deeply valid JSON nests.
func Depth(raw []byte) int {
	depth, deepest := 0, 0
	for i := 0; i < len(raw); i++ {
		switch raw[i] {
		case '"':
			i = endOfString(raw, i)
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']':
			depth--
		}
	}
	return deepest
}

// Values counts the values in raw, with every list and object as one more, and builds none of them.
func Values(raw []byte) int {
	values := 1
	for i := 0; i < len(raw); i++ {
		switch raw[i] {
		case '"':
			i = endOfString(raw, i)
		case ',':
			values++
		case '{', '[':
			if i+1 < len(raw) && raw[i+1] != '}' && raw[i+1] != ']' {
				values++
			}
		}
	}
	return values
}
