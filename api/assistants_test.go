package api_test

import (
	"strings"
	"testing"
)

// newAssistant returns the path of a new assistant of the graph "agent", unless the body names another.
func (c client) newAssistant(body string) string {
	c.t.Helper()
	return "/assistants/" + c.Post("/assistants", merge(`{"graph_id":"agent"}`, body)).OK().Get("assistant_id").Str
}

func TestAssistants(t *testing.T) {
	t.Parallel()
	startDefault(t).run(map[string]func(*testing.T, client){
		"a default one has a well-known id": func(t *testing.T, c client) {
			agent := c.Get("/assistants/fe096781-5601-53d2-b2f6-0d3403f7e9ca").
				Has(`{"graph_id":"agent","name":"agent","version":1,"config":{},"context":{},"metadata":{"created_by":"system"}}`)
			c.Get("/assistants/agent").Is(agent.Body)
		},
		"create, get and delete": func(t *testing.T, c client) {
			made := c.Post("/assistants", `{"graph_id":"steps"}`).Has(`{"name":"Untitled","description":null,"version":1,"config":{},"metadata":{}}`)
			id := made.Get("assistant_id").Str
			path, same := "/assistants/"+id, with(`{"graph_id":"ask"}`, "assistant_id", id)
			c.Get(path).Is(made.Body)
			c.Post("/assistants", with(same, "if_exists", "do_nothing")).Is(made.Body)
			c.Post("/assistants", same).Want(409)
			c.Post("/assistants", `{"graph_id":"absent"}`).Refused(404, "absent")
			c.delete(path)
			for _, route := range []string{"GET " + path, "POST " + path + "/versions", "DELETE " + path} {
				c.send(route, nil).Want(404)
			}
			c.Post("/assistants", same).OK()
			c.Post(path+"/versions", nil).Has(`{"#":1}`)
		},
		"its threads go with it only if asked": func(t *testing.T, c client) {
			for query, status := range map[string]int{"": 200, "?delete_threads=true": 404} {
				assistant := c.newAssistant(`{}`)
				its, other := c.newThread("", idOf(assistant)), c.newThread("", "agent")
				c.delete(assistant + query)
				c.Get(its).Want(status)
				c.Get(other).OK()
			}
		},
		"versions": func(t *testing.T, c client) {
			path := c.newAssistant(`{"name":"one","description":"first","context":{"model":"m1","x":1},"metadata":{"a":1}}`)
			c.patch(path, `{"name":"two","context":{"model":"m2"},"metadata":{"b":2}}`).
				Has(`{"version":2,"description":"first","context":{"model":"m2"},"metadata":{"a":1,"b":2}}`)
			c.Post(path+"/latest", `{"version":1}`).Has(`{"version":1,"name":"one","context":{"model":"m1","x":1},"metadata":{"a":1}}`)
			c.patch(path, `{"graph_id":"steps"}`).Has(`{"version":3,"name":"one","graph_id":"steps"}`)
			for body, want := range map[string]string{`{}`: `[3,2,1]`, `{"limit":1,"offset":1}`: `[2]`, `{"metadata":{"b":2}}`: `[2]`, `{"offset":3}`: `[]`} {
				c.Post(path+"/versions", body).Has(`{"#.version":` + want + `}`)
			}
			c.Post(path+"/latest", `{"version":9}`).Refused(404, "version 9")
		},
		"context and configurable mirror each other": func(t *testing.T, c client) {
			const big = `{"context":{"model":"big"},"config.configurable":{"model":"big"}}`
			for _, given := range []string{`{"context":{"model":"big"}}`, `{"config":{"configurable":{"model":"big"}}}`} {
				path := c.newAssistant(given)
				c.Get(path).Has(big)
				c.patch(path, `{"config":{"tags":["t"]}}`).Has(`{"context":{"model":"big"}}`)
				c.patch(path, `{"context":{"model":"c"}}`).Has(strings.ReplaceAll(big, "big", "c"))
				c.patch(path, `{"config":{"configurable":{"model":"d"}}}`).Has(strings.ReplaceAll(big, "big", "d"))
			}
		},
		"the engine describes its graph": func(t *testing.T, c client) {
			// The scripted engine's descriptions are too bare for the document.
			bare := c.server.Client(t)
			bare.Get("/assistants/agent/graph?xray=1").Is(`{"nodes":[{"id":"step"}],"edges":[]}`)
			bare.Get("/assistants/steps/schemas").Has(`{"graph_id":"steps","state_schema":{"type":"object"}}`)
			bare.Get("/assistants/agent/subgraphs?recurse=true").Is(`{}`)
		},
	})
}

func TestAssistantSearch(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	c.newAssistant(`{"name":"Beta 100%","graph_id":"steps","metadata":{"mine":true,"spec":{"size":1,"kind":"k"}}}`)
	c.newAssistant(`{"name":"Alpha","graph_id":"ask","metadata":{"mine":true,"spec":{"size":2,"kind":"k"}}}`)
	c.newAssistant(`{"name":"Gamma beta","graph_id":"steps","metadata":{"mine":true,"spec":{"size":2,"kind":"k"}}}`)
	const mine = `{"metadata":{"mine":true}}`
	for _, tc := range []struct{ search, initials, next, total string }{
		{`{}`, "GAB", "", "3"},
		{`{"sort_by":"name","sort_order":"asc"}`, "ABG", "", "3"},
		{`{"sort_by":"graph_id","sort_order":"asc","limit":1}`, "A", "1", "2"},
		{`{"name":"BETA"}`, "GB", "", "2"},
		{`{"name":"%"}`, "B", "", "1"},
		{`{"graph_id":"ask"}`, "A", "", "1"},
		{`{"graph_id":"absent"}`, "", "", "0"},
		{`{"metadata":{"spec":{"size":2}}}`, "GA", "", "2"},
		{`{"limit":2}`, "GA", "2", "3"},
		{`{"limit":2,"offset":2}`, "B", "", "3"},
		{`{"offset":9}`, "", "", "9"},
	} {
		found, initials := c.Post("/assistants/search", merge(mine, tc.search)).OK(), ""
		for _, name := range found.Strings("#.name") {
			initials += name[:1]
		}
		equal(t, tc.search, []string{initials, found.Header.Get("X-Pagination-Next"), found.Header.Get("X-Pagination-Total")}, []string{tc.initials, tc.next, tc.total})
	}
	c.Post("/assistants/count", merge(mine, `{"graph_id":"steps","name":"gam"}`)).Is(`1`)
	c.Post("/assistants/search", merge(mine, `{"select":["name"],"limit":1}`)).Is(`[{"name":"Gamma beta"}]`)
}
