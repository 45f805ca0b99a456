// Command generate writes the OpenAPI document from the handlers' annotations.
// It is a module of its own, so that the server does not depend on swag or kin-openapi.
package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/getkin/kin-openapi/openapi2"
	"github.com/getkin/kin-openapi/openapi2conv"
	"github.com/getkin/kin-openapi/openapi3"
	"github.com/swaggo/swag"
)

// packages have the annotations, or types that those name.
var packages = []string{"api", "auth/access", "checkpoints", "crons", "internal/listing", "execution/protocol", "resources", "execution", "engines", "maintenance/integrity", "engines/langgraph/workers"}

//go:embed base.yaml
var base []byte

func main() {
	root := flag.String("root", "../..", "the repository")
	check := flag.Bool("check", false, "write nothing, and fail if the document is stale")
	flag.Parse()
	if err := run(*root, *check); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(root string, check bool) error {
	fresh, err := generate(root)
	if err != nil {
		return err
	}
	path := filepath.Join(root, "openapi", "openapi.json")
	if !check {
		return os.WriteFile(path, fresh, 0o644)
	}
	committed, err := os.ReadFile(path)
	if err == nil && !bytes.Equal(committed, fresh) {
		err = errors.New("openapi/openapi.json is stale: run `make generate` and commit it")
	}
	return err
}

func generate(root string) ([]byte, error) {
	annotated, err := readAnnotations(root)
	if err != nil {
		return nil, err
	}
	document, err := openapi3.NewLoader().LoadFromData(base)
	if err != nil {
		return nil, fmt.Errorf("base.yaml: %w", err)
	}
	document.Paths, document.Components.Schemas = annotated.Paths, annotated.Components.Schemas
	if err := errors.Join(finishOperations(document), finishSchemas(document)); err != nil {
		return nil, err
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(document); err != nil {
		return nil, err
	}
	// Loading resolves the references, and validating holds each example against its schema.
	loaded, err := openapi3.NewLoader().LoadFromData(encoded.Bytes())
	if err == nil {
		err = loaded.Validate(context.Background())
	}
	return encoded.Bytes(), err
}

// readAnnotations has swag write Swagger 2.0, and converts that.
func readAnnotations(root string) (*openapi3.T, error) {
	parser := swag.New(swag.SetStrict(true), swag.SetFieldParserFactory(newField), swag.SetDebugger(log.New(io.Discard, "", 0)))
	// A handler with several routes has a comment for each, and only the last is its doc comment.
	parser.ParseFuncBody = true
	folders := make([]string, len(packages))
	for i, name := range packages {
		folders[i] = filepath.Join(root, name)
	}
	if err := parser.ParseAPIMultiSearchDir(folders, "server.go", 0); err != nil {
		return nil, err
	}
	swagger := parser.GetSwagger()
	swagger.Consumes, swagger.Produces = []string{jsonType}, []string{jsonType}
	encoded, err := json.Marshal(swagger)
	if err != nil {
		return nil, err
	}
	var old openapi2.T
	if err := json.Unmarshal(encoded, &old); err != nil {
		return nil, err
	}
	return openapi2conv.ToV3(&old)
}

// take removes an extension, and returns its value or the zero value.
func take[T any](extensions map[string]any, name string) (value T) {
	if encoded, err := json.Marshal(extensions[name]); err == nil && json.Unmarshal(encoded, &value) != nil {
		log.Fatalf("%s: expected %T, got %s", name, value, encoded)
	}
	delete(extensions, name)
	return value
}
