package store

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

// Move renames the namespaces under one prefix to another prefix. In the prefixes, a label in
// braces such as {user} stands for any one label.
type Move struct {
	from, to []string
}

func isPlaceholder(label string) bool {
	return len(label) > 2 && strings.HasPrefix(label, "{") && strings.HasSuffix(label, "}")
}

// ParseMove takes prefixes whose labels are joined by periods.
func ParseMove(from, to string) (Move, error) {
	m := Move{from: strings.Split(from, "."), to: strings.Split(to, ".")}
	if err := firstError(checkLabels("from", m.from), checkLabels("to", m.to)); err != nil {
		return m, err
	}
	if slices.Contains(m.from, wildcard) || slices.Contains(m.to, wildcard) {
		return m, invalid("from", "for any label, write a name in braces such as {user} in place of *")
	}
	if !slices.ContainsFunc(m.from, func(label string) bool { return !isPlaceholder(label) }) {
		return m, invalid("from", "needs a label without braces, or it would match every namespace")
	}
	for _, label := range m.to {
		if isPlaceholder(label) && !slices.Contains(m.from, label) {
			return m, invalid("to", "%s is not in %s", label, from)
		}
	}
	return m, nil
}

// bind returns the labels that a prefix's placeholders stand for in a namespace, if that begins with the prefix.
func bind(prefix, namespace []string) (bound map[string]string, matches bool) {
	bound = map[string]string{}
	for i, label := range prefix {
		if i == len(namespace) {
			return nil, false
		}
		if _, seen := bound[label]; isPlaceholder(label) && !seen {
			bound[label] = namespace[i]
		}
		if substitute(label, bound) != namespace[i] {
			return nil, false
		}
	}
	return bound, true
}

func substitute(label string, bound map[string]string) string {
	if isPlaceholder(label) {
		return bound[label]
	}
	return label
}

// destination returns where a namespace moves to, or nil if it stays.
func (m Move) destination(namespace []string) (moved []string) {
	bound, matches := bind(m.from, namespace)
	// Where the new prefix lies under the old one, a second run would otherwise move the items again.
	if _, arrived := bind(m.to, namespace); !matches || arrived && len(m.to) > len(m.from) {
		return nil
	}
	for _, label := range m.to {
		moved = append(moved, substitute(label, bound))
	}
	moved = append(moved, namespace[len(m.from):]...)
	if slices.Equal(moved, namespace) {
		return nil
	}
	return moved
}

// Moved reports the outcome for one namespace. Items counts those that moved, and Left those that
// stayed because their key is taken at the destination.
type Moved struct {
	From, To    []string
	Items, Left int
}

// Run moves each namespace in a transaction of its own. Items keep their times, TTLs and vectors, and none is overwritten.
func (m Move) Run(ctx context.Context, database *db.DB, dryRun bool, report func(Moved)) error {
	pattern := slices.Clone(m.from)
	for i, label := range pattern {
		if isPlaceholder(label) {
			pattern[i] = wildcard
		}
	}
	namespaces, err := listNamespaces(ctx, database, Op{MatchConditions: []MatchCondition{{Prefix, pattern}}, Limit: new(math.MaxInt32)})
	if err != nil {
		return err
	}
	for _, namespace := range namespaces {
		moved := Moved{From: namespace, To: m.destination(namespace)}
		if moved.To == nil {
			continue
		}
		if err := database.Tx(ctx, func(q db.Querier) error { return moved.apply(ctx, q, dryRun) }); err != nil {
			return fmt.Errorf("move %s: %w", strings.Join(namespace, "."), err)
		}
		report(moved)
	}
	return nil
}

func (m *Moved) apply(ctx context.Context, q db.Querier, dryRun bool) error {
	const (
		taken   = `key IN (SELECT key FROM cairn.store_items WHERE namespace = $2 AND ` + unexpired + `)`
		source  = ` WHERE namespace = $1 AND ` + unexpired
		inspect = `SELECT count(*) FILTER (WHERE NOT ` + taken + `), count(*) FILTER (WHERE ` + taken + `),
			coalesce((array_agg(key ORDER BY octet_length(key) DESC))[1], '') FROM cairn.store_items` + source
		// An expired item counts as absent, but holds its key until it is swept.
		sweep = `DELETE FROM cairn.store_items WHERE namespace = $1 AND expires_at <= now()`
		move  = `UPDATE cairn.store_items SET namespace = $2` + source + ` AND NOT ` + taken
	)
	longest := Op{Kind: Put, Namespace: m.To, Value: []byte("{}")}
	_, err := db.One(ctx, q, func(row pgx.CollectableRow) (bool, error) {
		return true, row.Scan(&m.Items, &m.Left, &longest.Key)
	}, inspect, m.From, m.To)
	if err = firstError(err, longest.validate()); err != nil || dryRun {
		return err
	}
	if _, err := q.Exec(ctx, sweep, m.To); err != nil {
		return err
	}
	tag, err := q.Exec(ctx, move, m.From, m.To)
	m.Items = int(tag.RowsAffected())
	return err
}
