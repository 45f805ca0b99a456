package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/jsonx"
)

const (
	maxFilterDepth = 32
	maxFilterTerms = 1000

	// A string that contains a number is ordered as a number, as in LangGraph. These bounds keep
	// its cast inside the range of PostgreSQL's numeric.
	numberPattern  = `^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,3})?$`
	maxNumberBytes = 1000
)

var (
	numberRegexp = regexp.MustCompile(numberPattern)
	orderings    = map[string]string{"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
)

// params collects a statement's arguments, so that users' text never enters its SQL.
type params []any

func (p *params) add(value any, sqlType string) string {
	*p = append(*p, value)
	return fmt.Sprintf("$%d::%s", len(*p), sqlType)
}

// filterSQL turns a filter into conditions on value_index, all of which must hold.
func filterSQL(filter json.RawMessage, args *params) ([]string, error) {
	if jsonx.IsNull(filter) {
		return nil, nil
	}
	if err := checkObject("filter", filter, maxFilterDepth); err != nil {
		return nil, err
	}
	members := jsonx.AsObject(filter)
	if key, found := findOperator(members); found {
		return nil, invalid("filter", `%.40q is not a field; operators go under one, as in {"age": {"$gt": 3}}`, key)
	}
	c := filterCompiler{args: args}
	err := c.members("filter", "value_index", members)
	return c.terms, err
}

func findOperator(members jsonx.Object) (string, bool) {
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if strings.HasPrefix(key, "$") {
			return key, true
		}
	}
	return "", false
}

// filterCompiler turns a filter into SQL conditions. Its methods take field, the place in the
// filter that error messages name, and stored, the SQL for the item's value at that place, which is
// NULL if the item has none.
type filterCompiler struct {
	args  *params
	terms []string
}

func (c *filterCompiler) require(format string, parts ...any) error {
	if len(c.terms) == maxFilterTerms {
		return invalid("filter", "has more than %d conditions", maxFilterTerms)
	}
	c.terms = append(c.terms, fmt.Sprintf(format, parts...))
	return nil
}

func (c *filterCompiler) members(field, stored string, members jsonx.Object) error {
	for _, key := range slices.Sorted(maps.Keys(members)) {
		member := stored + " -> " + c.args.add(jsonx.CleanText(key), "text")
		if err := c.match(field+"."+key, member, members[key]); err != nil {
			return err
		}
	}
	return nil
}

func (c *filterCompiler) match(field, stored string, wanted json.RawMessage) error {
	switch {
	case wanted[0] == '{':
		return c.object(field, stored, jsonx.AsObject(wanted))
	case wanted[0] == '[' && bytes.ContainsRune(wanted, '{'):
		return c.list(field, stored, elements(wanted))
	default:
		return c.operator(field, stored, "$eq", wanted)
	}
}

func (c *filterCompiler) object(field, stored string, members jsonx.Object) error {
	if _, found := findOperator(members); !found {
		return firstError(c.require("jsonb_typeof(%s) = 'object'", stored), c.members(field, stored, members))
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if err := c.operator(field, stored, name, members[name]); err != nil {
			return err
		}
	}
	return nil
}

// list matches a list position by position, because the objects in it are filters too.
func (c *filterCompiler) list(field, stored string, wanted []json.RawMessage) error {
	err := c.require("CASE jsonb_typeof(%[1]s) WHEN 'array' THEN jsonb_array_length(%[1]s) END = %[2]d", stored, len(wanted))
	for i := 0; err == nil && i < len(wanted); i++ {
		err = c.match(fmt.Sprintf("%s[%d]", field, i), fmt.Sprintf("%s -> %d", stored, i), wanted[i])
	}
	return err
}

func elements(list json.RawMessage) (found []json.RawMessage) {
	_ = json.Unmarshal(list, &found)
	return found
}

func (c *filterCompiler) operator(field, stored, name string, operand json.RawMessage) error {
	switch name {
	case "$eq", "$ne":
		return c.among(stored, name == "$eq", []json.RawMessage{operand})
	case "$in", "$nin":
		if operand[0] != '[' {
			return invalid(field, "%s needs a list", name)
		}
		return c.among(stored, name == "$in", elements(operand))
	case "$gt", "$gte", "$lt", "$lte":
		return c.ordered(field, stored, name, operand)
	default:
		return invalid(field, "unknown operator %.40q: use $eq, $ne, $gt, $gte, $lt, $lte, $in or $nin", name)
	}
}

func (c *filterCompiler) among(stored string, wanted bool, values []json.RawMessage) error {
	cleaned := make([]string, len(values))
	for i, value := range values {
		cleaned[i] = string(jsonx.ForIndex(value))
	}
	test := "= ANY"
	if !wanted {
		test = "<> ALL"
	}
	return c.require("coalesce(%s, 'null') %s (%s)", stored, test, c.args.add(cleaned, "jsonb[]"))
}

func (c *filterCompiler) ordered(field, stored, name string, operand json.RawMessage) error {
	bound := string(operand)
	isString := operand[0] == '"' && json.Unmarshal(operand, &bound) == nil
	text := "(" + stored + " #>> '{}')"
	switch {
	case len(bound) <= maxNumberBytes && numberRegexp.MatchString(bound):
		return c.require(`CASE WHEN jsonb_typeof(%[1]s) = 'number' THEN (%[1]s)::numeric
			WHEN jsonb_typeof(%[1]s) = 'string' AND octet_length(%[2]s) <= %[3]d AND %[2]s ~ '%[4]s' THEN %[2]s::numeric
			END %[5]s %[6]s::numeric`, stored, text, maxNumberBytes, numberPattern, orderings[name], c.args.add(bound, "text"))
	case isString:
		return c.require(`jsonb_typeof(%s) = 'string' AND %s COLLATE "C" %s %s`,
			stored, text, orderings[name], c.args.add(jsonx.CleanText(bound), "text"))
	default:
		return invalid(field, "%s needs a string, or a number of at most %d digits and an exponent of at most 999", name, maxNumberBytes)
	}
}
