package store

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

func open(t testing.TB, database *db.DB, options Options) *Postgres {
	t.Helper()
	p, err := NewPostgres(t.Context(), database, options)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func labels(dotted string) []string {
	if dotted == "" {
		return nil
	}
	return strings.Split(dotted, ".")
}

func putOp(namespace, key, value string) Op {
	return Op{Kind: Put, Namespace: labels(namespace), Key: key, Value: json.RawMessage(value)}
}

func getOp(namespace, key string) Op { return Op{Kind: Get, Namespace: labels(namespace), Key: key} }

func deleteOp(namespace, key string) Op {
	return Op{Kind: Delete, Namespace: labels(namespace), Key: key}
}

func searchOp(prefix, filter, query string) Op {
	return Op{Kind: Search, NamespacePrefix: labels(prefix), Filter: json.RawMessage(filter), Query: query}
}

// with lays JSON over op, as a worker would send it.
func with(op Op, fields string) Op {
	if err := json.Unmarshal([]byte(fields), &op); err != nil {
		panic(err)
	}
	return op
}

func run(t testing.TB, p *Postgres, ops ...Op) []Result {
	t.Helper()
	results, err := p.Batch(t.Context(), ops)
	if err != nil {
		t.Fatal(err)
	}
	return results
}

func wantFault(t *testing.T, p *Postgres, kind fault.Kind, text string, ops ...Op) {
	t.Helper()
	if _, err := p.Batch(t.Context(), ops); !fault.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("error = %v, want fault %d with %q", err, kind, text)
	}
}

func keys(result Result) string {
	var found []string
	for _, hit := range result.Items {
		found = append(found, hit.Key)
	}
	return strings.Join(found, " ")
}

func wantKeys(t *testing.T, p *Postgres, op Op, want string) Result {
	t.Helper()
	result := run(t, p, op)[0]
	if got := keys(result); got != want {
		t.Errorf("search %q %s %q = %q, want %q", op.NamespacePrefix, op.Filter, op.Query, got, want)
	}
	return result
}

func exec(t testing.TB, database *db.DB, sql string, args ...any) {
	t.Helper()
	if _, err := database.Exec(context.WithoutCancel(t.Context()), sql, args...); err != nil {
		t.Fatal(err)
	}
}

func count(t testing.TB, database *db.DB, from string) (n int) {
	t.Helper()
	if err := database.QueryRow(t.Context(), "SELECT count(*) FROM "+from).Scan(&n); err != nil {
		t.Fatal(err)
	}
	return n
}

// age makes time pass for every TTL.
func age(t *testing.T, p *Postgres, by time.Duration) {
	t.Helper()
	exec(t, p.db, `UPDATE cairn.store_items SET expires_at = expires_at - $1::interval, sweep_at = sweep_at - $1::interval`, by)
}

// literalModel reads a text such as "[1,0]" as the start of its own vector. Other texts give zeros.
func literalModel(name string, dims int) *IndexOptions {
	embed := func(_ context.Context, texts []string, _ bool) (vectors [][]float32, _ error) {
		for _, text := range texts {
			var start []float32
			_ = json.Unmarshal([]byte(text), &start)
			vectors = append(vectors, append(start, make([]float32, dims-len(start))...))
		}
		return vectors, nil
	}
	return &IndexOptions{Model: name, Dims: dims, Fields: []string{"text", "more[*]"}, Embed: embed}
}
