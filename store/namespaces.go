package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

// listNamespaces walks the primary key from one namespace to the next, and stops when the page is
// full. After a match it also skips every namespace that max_depth would merge with it, so the
// result is sorted and has no duplicates.
func listNamespaces(ctx context.Context, q db.Querier, op Op) ([][]string, error) {
	const query = `
		WITH RECURSIVE walk (namespace, matches, next) AS (
			SELECT NULL::text[] COLLATE "C", false, %[1]s COLLATE "C"
			UNION ALL
			SELECT found.namespace, found.matches,
				CASE WHEN found.matches AND cardinality(found.namespace) >= %[2]s
					THEN found.namespace[:%[2]s - 1] || (found.namespace[%[2]s] || chr(1))
					ELSE found.namespace || ''::text END
			FROM walk, LATERAL (
				SELECT namespace, %[3]s AS matches FROM cairn.store_items
				WHERE namespace >= walk.next AND %[4]s
				ORDER BY namespace LIMIT 1
			) found
		)
		SELECT namespace[:%[2]s] FROM walk WHERE matches`

	var args params
	depth := maxLabels
	if op.MaxDepth != nil {
		depth = min(depth, *op.MaxDepth)
	}
	start, within := fixedPrefix(op.MatchConditions), unexpired
	if len(start) > 0 {
		within += " AND namespace < " + args.add(prefixUpperBound(start), "text[]")
	}
	walk := fmt.Sprintf(query, args.add(start, "text[]"), args.add(depth, "integer"), matchSQL(op.MatchConditions, &args), within)
	walk += page(op, &args)
	return queryReplanned(ctx, q, pgx.RowTo[[]string], walk, args)
}

// fixedPrefix returns the labels that every match must begin with.
func fixedPrefix(conditions []MatchCondition) []string {
	longest := []string{}
	for _, condition := range conditions {
		fixed := condition.Path
		if at := slices.Index(fixed, wildcard); at >= 0 {
			fixed = fixed[:at]
		}
		if condition.MatchType == Prefix && len(fixed) > len(longest) {
			longest = fixed
		}
	}
	return longest
}

func matchSQL(conditions []MatchCondition, args *params) string {
	terms := []string{"true"}
	for _, condition := range conditions {
		terms = append(terms, fmt.Sprintf("cardinality(namespace) >= %d", len(condition.Path)))
		skipped := "0"
		if condition.MatchType == Suffix {
			skipped = fmt.Sprintf("cardinality(namespace) - %d", len(condition.Path))
		}
		for i, label := range condition.Path {
			if label != wildcard {
				terms = append(terms, fmt.Sprintf("namespace[%s + %d] = %s", skipped, i+1, args.add(label, "text")))
			}
		}
	}
	return strings.Join(terms, " AND ")
}
