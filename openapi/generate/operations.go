package main

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
)

const jsonType = "application/json"

var pathParameter = regexp.MustCompile(`\{(\w+)\}`)

// finishOperations adds what all routes have in common, and carries out the @x- annotations.
func finishOperations(document *openapi3.T) (err error) {
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			finishParameters(path, operation)
			finishResponses(method, path, operation)
			if take[bool](operation.Extensions, "x-public") {
				operation.Security = openapi3.NewSecurityRequirements()
			}
			if problem := errors.Join(finishBody(operation), complete(document, operation)); problem != nil {
				err = errors.Join(err, fmt.Errorf("%s %s: %w", method, path, problem))
			}
		}
	}
	return err
}

func complete(document *openapi3.T, operation *openapi3.Operation) error {
	if operation.OperationID == "" || operation.Summary == "" || len(operation.Tags) != 1 || document.Tags.Get(operation.Tags[0]) == nil {
		return errors.New("it needs @ID, @Summary and one of base.yaml's tags")
	}
	for name := range operation.Extensions {
		return fmt.Errorf("@%s is unknown, or does not apply", name)
	}
	return nil
}

func finishParameters(path string, operation *openapi3.Operation) {
	for _, parameter := range operation.Parameters {
		p := parameter.Value
		goName := take[notes](p.Extensions, notesKey).GoName
		p.Description, p.Extensions = inJSONNames(p.Description, goName, map[string]string{goName: p.Name}), nil
	}
	var shared openapi3.Parameters
	names := take[[]string](operation.Extensions, "x-takes")
	for _, match := range slices.Backward(pathParameter.FindAllStringSubmatch(path, -1)) {
		if operation.Parameters.GetByInAndName(openapi3.ParameterInPath, match[1]) == nil {
			names = slices.Insert(names, 0, match[1])
		}
	}
	for _, name := range names {
		shared = append(shared, &openapi3.ParameterRef{Ref: "#/components/parameters/" + name})
	}
	operation.Parameters = append(shared, operation.Parameters...)
}

func finishBody(operation *openapi3.Operation) error {
	if operation.RequestBody == nil {
		return nil
	}
	delete(operation.Extensions, "x-codegen-request-body-name")
	body := operation.RequestBody.Value
	// swag insists on a description.
	if body.Extensions = nil; body.Description == "body" {
		body.Description = ""
	}
	markBinary(body.Content)
	if media := body.Content[jsonType]; media != nil {
		if media.Example = take[any](operation.Extensions, "x-example"); media.Example == nil {
			return errors.New("its body needs an @x-example")
		}
	}
	return nil
}

func markBinary(content openapi3.Content) {
	for name, media := range content {
		if name != jsonType && !strings.HasPrefix(name, "text/") {
			media.Schema = openapi3.NewStringSchema().WithFormat("binary").NewRef()
		}
	}
}

func finishResponses(method, path string, operation *openapi3.Operation) {
	responses := operation.Responses
	headers := take[[]string](operation.Extensions, "x-sets")
	for code, response := range responses.Map() {
		status, _ := strconv.Atoi(code)
		switch answer := response.Value; {
		case status >= http.StatusBadRequest && len(answer.Content) == 0:
			answer.Content = errorContent()
		case status < http.StatusBadRequest:
			markBinary(answer.Content)
			answer.Headers = openapi3.Headers{}
			for _, name := range headers {
				answer.Headers[name] = &openapi3.HeaderRef{Ref: "#/components/headers/" + name}
			}
		}
	}
	if answer := responses.Status(http.StatusOK); answer != nil {
		example := take[any](operation.Extensions, "x-answer")
		for _, media := range answer.Value.Content {
			media.Example = example
			if take[bool](operation.Extensions, "x-or-null") {
				media.Schema = orNull(media.Schema).NewRef()
			}
		}
	}
	fails := func(code, when string) {
		if responses.Value(code) == nil {
			responses.Set(code, &openapi3.ResponseRef{Value: openapi3.NewResponse().WithDescription(when).WithContent(errorContent())})
		}
	}
	if strings.Contains(path, "{") {
		fails("404", "What the request names does not exist, or is hidden from the caller")
	}
	if len(operation.Parameters) > 0 || operation.RequestBody != nil {
		fails("422", "The input is invalid; `detail` names the field and the cause")
	}
	fails("default", "Any other error, such as 401 or 403 from auth, or 429 past a limit")
	if method == http.MethodHead {
		for _, response := range responses.Map() {
			response.Value.Content = nil
		}
	}
}

func errorContent() openapi3.Content {
	return openapi3.NewContentWithJSONSchemaRef(&openapi3.SchemaRef{Ref: schemaPrefix + "httpx.ErrorResponse"})
}
