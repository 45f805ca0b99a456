package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadText returns a file's text with \n line ends. The file must be UTF-8, or
// UTF-16 with a byte order mark.
func ReadText(path string) (string, error) {
	data, err := os.ReadFile(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return "", failure.Err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", err
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	// A file in any other encoding is refused, so that no secret in it is silently altered.
	for offset, r := range text {
		if _, size := utf8.DecodeRuneInString(text[offset:]); r == 0 || r == utf8.RuneError && size == 1 {
			return "", fmt.Errorf("%s: byte 0x%02x is not text; save the file as UTF-8", position(text, offset), text[offset])
		}
	}
	return text, nil
}

// position names the line and column of a byte offset, for error messages.
func position(text string, offset int) string {
	before := text[:offset]
	line := before[strings.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", strings.Count(before, "\n")+1, utf8.RuneCountInString(line)+1)
}
