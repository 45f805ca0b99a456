package auth_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// TestFiltersApplyAlikeToEveryResource runs both copies of the rules: the SQL for most resources, and Admits for the Store.
func TestFiltersApplyAlikeToEveryResource(t *testing.T) {
	t.Parallel()
	s := startCustom(t, nil)
	labels := map[string]object{
		"red":  {"name": "red", "team": "red", "tags": []string{"a", "b"}, "level": 1},
		"blue": {"name": "blue", "team": "blue", "tags": []string{"a"}, "level": 2, "place": object{"city": "Oslo"}},
		"odd":  {"name": "odd", "team": []string{"red"}, "tags": "a", "place": object{"city": "Oslo", "floor": 3}},
	}
	filters := map[string]string{
		`{}`:                                        "blue odd red",
		`{"team":"red"}`:                            "red",
		`{"team":{"$eq":"blue"}}`:                   "blue",
		`{"level":1}`:                               "red",
		`{"team":"red","level":2}`:                  "",
		`{"tags":{"$contains":"a"}}`:                "blue red",
		`{"tags":{"$contains":["a","b"]}}`:          "red",
		`{"tags":["a"]}`:                            "blue",
		`{"tags":{"$eq":[]}}`:                       "",
		`{"place":{"city":"Oslo"}}`:                 "blue",
		`{"$or":[{"team":"red"},{"tags":["a"]}]}`:   "blue red",
		`{"$or":[]}`:                                "",
		`{"$and":[]}`:                               "",
		`{"$and":[{"team":"red"},{"team":"blue"}]}`: "",
		`{"$and":[{"tags":{"$contains":"a"}},{"$or":[{"tags":{"$contains":"b"}},{"level":3}]}]}`: "red",
		`{"team":"red' OR true --"}`: "",
	}
	either := `{"$or":[{"tags":{"$contains":"a"}},{"tags":{"$contains":"b"}}]}`
	hundredWays := `{"$or":[` + strings.Repeat(either+",", 50) + either + `]}`
	notFilters := []string{
		`{"team":{"$ne":"red"}}`, `{"$not":[{}]}`, `{"$or":[{},{"a":{"$eq":1,"b":2}}]}`, `{"$or":{}}`, `"all"`, `1`,
		`{"$and":[` + hundredWays + "," + hundredWays + `]}`,
	}

	for resource, root := range map[string]string{"threads": "/threads", "assistants": "/assistants", "crons": "/runs/crons", "store": "/store/items"} {
		t.Run(resource, func(t *testing.T) {
			t.Parallel()
			places, namesFound := map[string]string{}, "#.metadata.name"
			for name, metadata := range labels {
				if resource == "store" {
					s.ada(t, nil).Do(http.MethodPut, root, object{"namespace": []string{"a"}, "key": name, "value": metadata}).Want(http.StatusNoContent)
					places[name], namesFound = root+"?namespace=a&key="+name, "items.#.key"
					continue
				}
				body := object{"graph_id": "agent", "metadata": metadata}
				if resource == "crons" {
					body = object{"assistant_id": "agent", "schedule": "0 0 1 1 *", "metadata": metadata}
				}
				places[name] = root + "/" + s.ada(t, nil).Post(root, body).OK().Get(strings.TrimSuffix(resource, "s")+"_id").Str
			}
			for filter, want := range filters {
				ada := s.ada(t, rules{"*": {Return: filter}})
				found, read := ada.Post(root+"/search", nil).OK().Strings(namesFound), []string(nil)
				for name, place := range places {
					if response := ada.Get(place); response.Status != http.StatusNotFound && !jsonx.IsNull([]byte(strings.TrimSpace(response.OK().Body))) {
						read = append(read, name)
					}
				}
				for how, names := range map[string][]string{"a search": found, "a read": read} {
					if slices.Sort(names); strings.Join(names, " ") != want {
						t.Errorf("with %s, %s finds %q, want %q", filter, how, names, want)
					}
				}
			}
			for _, result := range notFilters {
				if status := s.ada(t, rules{resource + ".search": {Return: result}}).Post(root+"/search", nil).Status; status != http.StatusInternalServerError {
					t.Errorf("with %.80s, status = %d, want 500", result, status)
				}
			}
		})
	}
}
