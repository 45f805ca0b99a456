package openapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// Security is auth.openapi: how a project's own auth wants its credentials. It changes nothing but the document.
type Security struct {
	Schemes  jsonx.Object `json:"securitySchemes"`
	Required requirements `json:"security"`
	// Paths has the exceptions, by path and method.
	Paths map[string]map[string]requirements `json:"paths"`
}

// requirements are alternatives, each with the scopes that it needs of its schemes.
type requirements []map[string][]string

// ParseSecurity reads auth.openapi, which may be nil.
func ParseSecurity(raw json.RawMessage) (security Security, err error) {
	if jsonx.IsNull(raw) {
		return security, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&security)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return security, fmt.Errorf(`auth.openapi: a JSON %s is out of place; the form is {"securitySchemes": {NAME: {...}}, "security": [{NAME: []}], "paths": {PATH: {METHOD: [{NAME: []}]}}}`, mismatch.Value)
	} else if err != nil {
		return security, fmt.Errorf("auth.openapi: %w; the keys are securitySchemes, security and paths", err)
	}
	named := slices.Clone(security.Required)
	for _, methods := range security.Paths {
		named = append(named, slices.Concat(slices.Collect(maps.Values(methods))...)...)
	}
	for _, requirement := range named {
		for name := range requirement {
			if security.Schemes[name] == nil {
				return security, fmt.Errorf("auth.openapi: %q is required, but is not in securitySchemes", name)
			}
		}
	}
	// Without a requirement, viewers and generated clients would send no credentials.
	if security.Required == nil {
		security.Required = requirements{}
		for _, name := range slices.Sorted(maps.Keys(security.Schemes)) {
			security.Required = append(security.Required, map[string][]string{name: {}})
		}
	}
	return security, nil
}
