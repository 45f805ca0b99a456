package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const (
	// Together these keep an item's name inside a btree entry's 2,704 bytes.
	maxNameBytes = 2048
	maxLabels    = 64

	maxValueDepth      = 500
	maxMatchConditions = 64
	maxTTLMinutes      = 100 * 365 * 24 * 60
)

// Validate returns a fault.Invalid that names the first wrong field. Every Store calls it.
func Validate(ops []Op) error {
	conditional := map[string]bool{}
	for i, op := range ops {
		err := op.validate()
		if err == nil && op.Writes() {
			// Only the last write of an item is executed, so the condition of an
			// earlier one would go unchecked.
			earlier, repeated := conditional[op.name()]
			if repeated && (earlier || op.conditional()) {
				err = invalid("key", "a batch with a conditional write of an item cannot write it twice")
			}
			conditional[op.name()] = op.conditional()
		}
		if err != nil && len(ops) > 1 {
			return fault.New(fault.Invalid, "ops[%d].%w", i, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// name identifies an item. Names sort as the primary key does.
func (op Op) name() string { return strings.Join(op.Namespace, "\x00") + "\x00\x00" + op.Key }

func invalid(field, format string, args ...any) error {
	return fault.New(fault.Invalid, "%s: %s", field, fmt.Sprintf(format, args...))
}

func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

func (op Op) validate() error {
	var err error
	switch op.Kind {
	case Get:
		err = op.checkName()
	case Put:
		err = firstError(op.checkName(), op.checkPut(), op.checkConditions())
	case Delete:
		err = firstError(op.checkName(), op.checkConditions())
	case Search:
		_, err = filterSQL(op.Filter, new(params))
		err = firstError(checkLabels("namespace_prefix", op.NamespacePrefix), err, op.checkPage())
	case ListNamespaces:
		err = firstError(op.checkListing(), op.checkPage())
	default:
		return invalid("op", "%.40q is not one of get, put, delete, search and list_namespaces", op.Kind)
	}
	return firstError(err, op.checkUnused())
}

func (op Op) checkUnused() error {
	named := op.Kind == Get || op.Writes()
	paged := op.Kind == Search || op.Kind == ListNamespaces
	for _, field := range []struct {
		name      string
		set, used bool
	}{
		{"namespace", op.Namespace != nil, named},
		{"key", op.Key != "", named},
		{"value", !jsonx.IsNull(op.Value), op.Kind == Put},
		{"index", op.Index != nil, op.Kind == Put},
		{"ttl", op.TTL != nil, op.Kind == Put},
		{"no_expiry", op.NoExpiry, op.Kind == Put},
		{"if_match", op.IfMatch != nil, op.Writes()},
		{"if_none_match", op.IfNoneMatch != "", op.Writes()},
		{"refresh_ttl", op.RefreshTTL != nil, op.Kind == Get || op.Kind == Search},
		{"namespace_prefix", op.NamespacePrefix != nil, op.Kind == Search},
		{"filter", !jsonx.IsNull(op.Filter), op.Kind == Search},
		{"query", op.Query != "", op.Kind == Search},
		{"match_conditions", op.MatchConditions != nil, op.Kind == ListNamespaces},
		{"max_depth", op.MaxDepth != nil, op.Kind == ListNamespaces},
		{"limit", op.Limit != nil, paged},
		{"offset", op.Offset != 0, paged},
	} {
		if field.set && !field.used {
			return invalid(field.name, "does not apply to %s", op.Kind)
		}
	}
	return nil
}

func (op Op) checkName() error {
	if len(op.Namespace) == 0 {
		return invalid("namespace", "needs at least one label")
	}
	if err := firstError(checkLabels("namespace", op.Namespace), checkText("key", op.Key)); err != nil {
		return err
	}
	if size := totalBytes(op.Namespace) + len(op.Key); size > maxNameBytes {
		return invalid("key", "the namespace and key take %d bytes together, and the most is %d", size, maxNameBytes)
	}
	return nil
}

func checkLabels(field string, labels []string) error {
	if len(labels) > maxLabels {
		return invalid(field, "has %d labels, and the most is %d", len(labels), maxLabels)
	}
	if size := totalBytes(labels); size > maxNameBytes {
		return invalid(field, "takes %d bytes, and the most is %d", size, maxNameBytes)
	}
	for i, label := range labels {
		at := fmt.Sprintf("%s[%d]", field, i)
		if label == "" {
			return invalid(at, "a label cannot be empty")
		}
		if strings.Contains(label, ".") {
			return invalid(at, "a label cannot contain a period, as %.80q does", label)
		}
		if err := checkText(at, label); err != nil {
			return err
		}
	}
	return nil
}

func totalBytes(labels []string) (size int) {
	for _, label := range labels {
		size += len(label)
	}
	return size
}

// checkText refuses text that PostgreSQL cannot store. Cleaning it instead could turn it into the
// name of another item.
func checkText(field, text string) error {
	if jsonx.CleanText(text) != text {
		return invalid(field, "must be valid UTF-8 without NUL")
	}
	return nil
}

func checkFields(field string, paths []string) error {
	for i, path := range paths {
		if err := checkText(fmt.Sprintf("%s[%d]", field, i), path); err != nil {
			return err
		}
	}
	return nil
}

func checkObject(field string, raw json.RawMessage, maxDepth int) error {
	if !bytes.HasPrefix(bytes.TrimSpace(raw), []byte("{")) {
		return invalid(field, "must be a JSON object")
	}
	return checkJSON(field, raw, maxDepth)
}

func checkJSON(field string, raw json.RawMessage, maxDepth int) error {
	switch {
	case jsonx.Depth(raw) > maxDepth:
		return invalid(field, "nests more than %d levels deep", maxDepth)
	case !json.Valid(raw) || !utf8.Valid(raw):
		return invalid(field, "must be valid JSON in UTF-8, which has no NaN or Infinity")
	}
	return nil
}

func (op Op) checkPut() error {
	switch {
	case len(op.Namespace) > 0 && op.Namespace[0] == "langgraph":
		return invalid("namespace[0]", `"langgraph" is reserved as a first label`)
	case op.TTL != nil && op.NoExpiry:
		return invalid("ttl", "cannot be combined with no_expiry")
	case op.TTL != nil && !(*op.TTL > 0 && *op.TTL <= maxTTLMinutes):
		return invalid("ttl", "must be above 0 and at most %d minutes", maxTTLMinutes)
	case jsonx.IsNull(op.Value):
		return invalid("value", "cannot be null")
	}
	// LangGraph's types ask for an object, but its stores take any value, and graphs rely on that.
	return firstError(checkJSON("value", op.Value, maxValueDepth), checkFields("index", op.Index))
}

func (op Op) checkConditions() error {
	switch {
	case op.IfNoneMatch != "" && op.IfNoneMatch != wildcard:
		return invalid("if_none_match", `only "*" is supported`)
	case op.IfMatch != nil && op.IfNoneMatch != "":
		return invalid("if_match", "cannot be combined with if_none_match")
	case op.IfMatch != nil && (len(op.IfMatch) == 0 || slices.Contains(op.IfMatch, "")):
		return invalid("if_match", `needs an ETag or "*"`)
	}
	return checkFields("if_match", op.IfMatch)
}

func (op Op) checkListing() error {
	if op.MaxDepth != nil && *op.MaxDepth < 1 {
		return invalid("max_depth", "must be at least 1")
	}
	if len(op.MatchConditions) > maxMatchConditions {
		return invalid("match_conditions", "the most is %d", maxMatchConditions)
	}
	for i, condition := range op.MatchConditions {
		if condition.MatchType != Prefix && condition.MatchType != Suffix {
			return invalid(fmt.Sprintf("match_conditions[%d].match_type", i), "must be prefix or suffix")
		}
		if err := checkLabels(string(condition.MatchType), condition.Path); err != nil {
			return err
		}
	}
	return nil
}

func (op Op) checkPage() error {
	if op.PageSize() < 0 {
		return invalid("limit", "cannot be negative")
	}
	if op.Offset < 0 {
		return invalid("offset", "cannot be negative")
	}
	return nil
}
