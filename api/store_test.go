package api_test

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/cairn-server/cairn/internal/app/testserver"
)

func TestStoreRoutes(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	const tea, teaPath = `{"namespace":["r","u_1"],"key":"tea"}`, "/store/items?namespace=r.u_1&key=tea"
	c.send("PUT /store/items", merge(tea, `{"value":{"stars":5}}`)).Want(204)
	c.send("PUT /store/items", `{"namespace":["r","u-1"],"key":"coffee","value":{"stars":2,"by":{"age":20}}}`).Want(204)
	first := c.Get(teaPath).Has(merge(tea, `{"value":{"stars":5}}`))
	c.send("PUT /store/items", merge(tea, `{"value":{"stars":4,"by":{"age":40}}}`)).Want(204)
	c.Get(teaPath).Has(`{"value.stars":4,"created_at":` + first.Get("created_at").Raw + `}`)

	for search, want := range map[string][]string{
		`{"namespace_prefix":["r"]}`:           {"tea", "coffee"},
		`{"limit":1,"offset":1}`:               {"coffee"},
		`{"namespace_prefix":["r","u_1"]}`:     {"tea"},
		`{"filter":{"by":{"age":{"$lt":30}}}}`: {"coffee"},
		`{"filter":{"stars":{"$in":[4,9]}}}`:   {"tea"},
	} {
		equal(t, search, c.Post("/store/items/search", search).OK().Strings("items.#.key"), want)
	}
	c.Post("/store/namespaces", `{"prefix":["r"]}`).Is(`{"namespaces":[["r","u-1"],["r","u_1"]]}`)
	c.Post("/store/namespaces", `{"prefix":["r","*"],"suffix":["u_1"],"max_depth":1}`).Is(`{"namespaces":[["r"]]}`)
	for range 2 {
		c.send("DELETE /store/items", tea).Want(204)
	}
	c.Get(teaPath).Is(`null`)
}

func TestBadStoreInputIsNamed(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	for _, tc := range []struct{ route, body, named string }{
		{"PUT /store/items", `{"namespace":[],"key":"k","value":{}}`, "namespace"},
		{"PUT /store/items", `{"namespace":["a.b"],"key":"k","value":{}}`, "namespace[0]"},
		{"PUT /store/items", `{"namespace":["a"],"key":{"$ne":null},"value":{}}`, "key"},
		{"PUT /store/items", `{"namespace":["a"],"key":"k","value":null}`, "value"},
		{"PUT /store/items", `{"namespace":["a"],"key":"k","value":"text"}`, "value"},
		{"PUT /store/items", `{"namespace":["a"],"key":"k"}`, "value"},
		{"PUT /store/items", `{"namespace":["a"],"key":"k","value":{},"ttl":-1}`, "ttl"},
		{"PUT /store/items", `{"namespace":["a"],"key":"k","value":{},"index":3}`, "index"},
		{"GET /store/items?namespace=a", "", "key"},
		{"GET /store/items?namespace=a&key=%00", "", "key"},
		{"DELETE /store/items", `{"key":"k"}`, "namespace"},
		{"POST /store/items/search", `{"filter":{"n":{"$regex":"."}}}`, "$regex"},
		{"POST /store/items/search", `{"limit":-1}`, "limit"},
		{"POST /store/namespaces", `{"max_depth":0}`, "max_depth"},
	} {
		c.send(tc.route, tc.body).Refused(422, regexp.QuoteMeta(tc.named))
		c.Get("/store/items?namespace=a&key=k").Is(`null`)
	}
}

func TestOneOfTheWritersWithOneETagWins(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	const item, path = `{"namespace":["r"],"key":"k"}`, "/store/items?namespace=r&key=k"
	put := func(header, tag string, by int) testserver.Response {
		return c.With(header, tag).Do("PUT", "/store/items", with(item, "value", map[string]int{"by": by}))
	}
	tag := put("If-None-Match", "*", -1).Want(204).Header.Get("ETag")
	put("If-None-Match", "*", -1).Want(412)
	equal(t, "ETag", c.Get(path).Header.Get("ETag"), tag)
	winner := onlyWinner(t, together(8, func(i int) testserver.Response { return put("If-Match", tag, i) }), 204, 412)
	c.Get(path).Has(fmt.Sprintf(`{"value":{"by":%d}}`, winner))
	c.With("If-Match", tag).Do("DELETE", "/store/items", item).Want(412)
}
