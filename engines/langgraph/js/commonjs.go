package js

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// adapter returns a module that stands between a TypeScript file and a CommonJS package that it imports, or ""
// if none is needed.
//
// Outside a package of the type "module", TypeScript is written to become CommonJS. There it may import any
// property of a package by name. Cairn makes an ES module of it, to which Node gives only the names that it can
// see in the package's source. The adapter adds the others that the importer uses.
func (c *Compiler) adapter(asked question) (string, error) {
	if !isCommonJS(asked.File) || !isCommonJS(asked.Resolved) {
		return "", nil
	}
	code, err := c.compile(asked.File)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	fmt.Fprintf(&out, `import * as found from %[1]s; export * from %[1]s;
const all = found.default;
export default all?.__esModule && "default" in all ? all.default : all;
const pick = (name) => (name in found ? found[name] : all?.[name]);
`, jsonx.Encode(asked.URL))
	for i, name := range importedNames(code, asked.Specifier) {
		fmt.Fprintf(&out, "const name%[1]d = pick(%[2]q); export { name%[1]d as %[2]s };\n", i, name)
	}
	return out.String(), nil
}

// isCommonJS reports whether a file's extension, or else its nearest package.json, makes it CommonJS.
func isCommonJS(file string) bool {
	extension := filepath.Ext(file)
	if !slices.Contains([]string{".js", ".ts", ".tsx"}, extension) {
		return extension == ".cjs"
	}
	for dir := filepath.Dir(file); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if raw, err := os.ReadFile(filepath.Join(dir, "package.json")); err == nil {
			var manifest struct {
				Type string `json:"type"`
			}
			return json.Unmarshal(raw, &manifest) == nil && manifest.Type != "module"
		}
	}
	return true
}

const identifier = `([\pL_$][\pL\pN_$]*)`

var listedName = regexp.MustCompile(`[{,]\s*` + identifier)

// importedNames returns what esbuild's output takes from a specifier, by name or through a namespace.
// It may also find a name in a string, which does no harm.
func importedNames(code, specifier string) (names []string) {
	statement := regexp.MustCompile(`(?:(\{[^{}]*\})|\* as (\S+)) from "` + regexp.QuoteMeta(specifier) + `"`)
	for _, clause := range statement.FindAllStringSubmatch(code, -1) {
		found := listedName.FindAllStringSubmatch(clause[1], -1)
		if namespace := clause[2]; namespace != "" {
			found = regexp.MustCompile(regexp.QuoteMeta(namespace)+`\.`+identifier).FindAllStringSubmatch(code, -1)
		}
		for _, match := range found {
			if match[1] != "default" {
				names = append(names, match[1])
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
