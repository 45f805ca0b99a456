package auth

import (
	"context"
	"errors"
	"testing"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/store"
)

// overtaken is a store in which a rival's write follows the first batch.
type overtaken struct {
	store.Store
	rival []store.Op
}

func (o *overtaken) Batch(ctx context.Context, ops []store.Op) ([]store.Result, error) {
	results, err := o.Store.Batch(ctx, ops)
	if err == nil && o.rival != nil {
		_, err = o.Store.Batch(ctx, o.rival)
		o.rival = nil
	}
	return results, err
}

func TestAFilteredWriteSparesAnItemThatCameAfterItsCheck(t *testing.T) {
	t.Parallel()
	all, err := store.NewPostgres(t.Context(), testdb.New(t), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	filter, _ := parseFilter([]byte(`{"owner": "bob"}`))
	const adas, bobs, written = `{"owner":"ada"}`, `{"owner":"bob"}`, `{"owner":"bob","new":true}`
	forbidden := func(err error) bool { _, refused := errors.AsType[*Refusal](err); return refused }
	unmet := func(err error) bool { return fault.Is(err, fault.Precondition) }
	passed := func(err error) bool { return err == nil }

	for name, tc := range map[string]struct {
		before, rival string
		op            store.Op
		outcome       func(error) bool
		after         string
	}{
		"a put of a new item":      {"", adas, store.Op{Kind: store.Put}, forbidden, adas},
		"a put over his own":       {bobs, adas, store.Op{Kind: store.Put}, forbidden, adas},
		"a put over any item":      {bobs, adas, store.Op{Kind: store.Put, IfMatch: []string{"*"}}, forbidden, adas},
		"a put that needs an item": {"", adas, store.Op{Kind: store.Put, IfMatch: []string{"*"}}, unmet, adas},
		"a put with an old tag":    {bobs, bobs, store.Op{Kind: store.Put, IfMatch: []string{"old"}}, unmet, bobs},
		"a put that needs none":    {"", adas, store.Op{Kind: store.Put, IfNoneMatch: "*"}, unmet, adas},
		"a delete":                 {bobs, adas, store.Op{Kind: store.Delete}, passed, adas},
		"a put that he overtook":   {bobs, bobs, store.Op{Kind: store.Put}, passed, written},
	} {
		put := func(value string) []store.Op {
			return []store.Op{{Kind: store.Put, Namespace: []string{"notes"}, Key: name, Value: []byte(value)}}
		}
		if tc.before != "" {
			if _, err := all.Batch(t.Context(), put(tc.before)); err != nil {
				t.Fatal(err)
			}
		}
		op := tc.op
		op.Namespace, op.Key = []string{"notes"}, name
		if op.Kind == store.Put {
			op.Value = []byte(written)
		}
		if _, err := (handledStore{all: &overtaken{all, put(tc.rival)}}).useItem(t.Context(), op, filter); !tc.outcome(err) {
			t.Errorf("%s: error = %v", name, err)
		}
		found, err := all.Batch(t.Context(), []store.Op{{Kind: store.Get, Namespace: op.Namespace, Key: name}})
		if err != nil || found[0].Item == nil || string(found[0].Item.Value) != tc.after {
			t.Errorf("%s: the item is not %s: %v", name, tc.after, err)
		}
	}
}
