package decode_test

import (
	"encoding/json"
	"errors"
	"net/url"
	"reflect"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
)

type item struct {
	Name string `json:"name" validate:"required"`
}

func (i *item) Check() error {
	if i.Name == "" {
		return errors.New("name: it is empty")
	}
	return nil
}

type request struct {
	ID    *uuid.UUID      `json:"id"`
	Limit int             `json:"limit" default:"10" minimum:"1" maximum:"99"`
	Wait  bool            `json:"wait"`
	Modes decode.Strings  `json:"modes" enums:"a,b"`
	Items []item          `json:"items" maxItems:"2"`
	Raw   json.RawMessage `json:"raw"`
}

func TestJSON(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]request{
		`{"unknown":1,"Limit":2}`:             {Limit: 10},
		`{"limit":null,"id":null,"raw":null}`: {Limit: 10, Raw: json.RawMessage("null")},
		`{"limit":99,"modes":"a"}`:            {Limit: 99, Modes: decode.Strings{"a"}},
		`{"items":[{"name":"x"}]}`:            {Limit: 10, Items: []item{{"x"}}},
	} {
		var got request
		if err := decode.JSON([]byte(body), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s = %+v, %v; want %+v", body, got, err, want)
		}
	}
}

func TestJSONNamesTheFieldAndTheCause(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]string{
		`[]`:                          "body: expected an object, got []",
		`{"id":{"$ne":1}}`:            `id: expected a UUID, got {"$ne":1}`,
		`{"limit":0}`:                 "limit: expected an integer from 1 to 99, got 0",
		`{"limit":1e999}`:             "limit: expected an integer from 1 to 99, got 1e999",
		`{"wait":1}`:                  "wait: expected true or false, got 1",
		`{"modes":["a","c"]}`:         `modes[1]: expected one of a, b, got "c"`,
		`{"items":[{"name":"x"},{}]}`: "items[1].name: is required",
		`{"items":[{"name":""}]}`:     "items[0].name: it is empty",
		`{"items":[1,2,3]}`:           "items: expected at most 2, got 3",
	} {
		if kind, got := fault.Of(decode.JSON([]byte(body), new(request))); kind != fault.Invalid || got != want {
			t.Errorf("%s: got %q, want %q", body, got, want)
		}
	}
}

func TestQueryTakesEachSDKsForms(t *testing.T) {
	t.Parallel()
	both := request{Limit: 10, Modes: decode.Strings{"a", "b"}}
	for query, want := range map[string]request{
		`modes=a&modes=b`:      both,
		`modes=a,b`:            both,
		`modes=["a","b"]`:      both,
		`modes=&limit=&wait=0`: {Limit: 10},
		`limit=3&wait=True`:    {Limit: 3, Wait: true},
	} {
		values, _ := url.ParseQuery(query)
		var got request
		if err := decode.Query(values, &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s = %+v, %v; want %+v", query, got, err, want)
		}
	}
}
