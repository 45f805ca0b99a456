package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readText returns a file as UTF-8 with \n line ends, whichever way an editor saved it.
func readText(path string) (string, error) {
	data, err := os.ReadFile(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return "", failure.Err
	}
	if order, ok := utf16Order(data); ok {
		decoder := unicode.UTF16(order, unicode.UseBOM).NewDecoder()
		if data, _, err = transform.Bytes(decoder, data); err != nil {
			return "", err
		}
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimLeft(string(data), "\ufeff"))
	for offset, r := range text {
		if _, size := utf8.DecodeRuneInString(text[offset:]); r == 0 || r == utf8.RuneError && size == 1 {
			return "", fmt.Errorf("%s: byte 0x%02x is not text; save the file as UTF-8", position(text, offset), text[offset])
		}
	}
	return text, nil
}

// utf16Order recognises UTF-16 by its mark, or by the zero half of a leading ASCII character.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	switch {
	case len(data) < 2:
		return unicode.BigEndian, false
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		return unicode.LittleEndian, true
	default:
		return unicode.BigEndian, bytes.HasPrefix(data, []byte{0xfe, 0xff}) || data[0] == 0 && data[1] != 0
	}
}

func position(text string, offset int) string {
	before := text[:offset]
	line := before[strings.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", strings.Count(before, "\n")+1, utf8.RuneCountInString(line)+1)
}
