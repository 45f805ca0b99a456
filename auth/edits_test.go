package auth

import "testing"

func TestMergeKeepsTheBytesOfWhatAHandlerLeftAlone(t *testing.T) {
	for _, c := range []struct {
		name             string
		javaScript       bool
		sent, left, want string
	}{
		{"another order and spelling", false, `{"b":1e2,"a":"\u00e9"}`, `{"a":"é","b":100.0}`, `{"b":1e2,"a":"\u00e9"}`},
		{"an edit beside it", false, `{"in":{"b":1,"a":2},"x":1}`, `{"in":{"a":2,"b":1},"x":2}`, `{"in":{"b":1,"a":2},"x":2}`},
		{"a removed null", false, `{"a":null,"b":1}`, `{"b":1}`, `{"b":1}`},
		{"a longer list", false, `[1.50]`, `[1.5,2]`, `[1.50,2]`},
		{"another type", false, `{"a":[1]}`, `{"a":1}`, `{"a":1}`},
		{"an id that only a double confuses", false, `9007199254740993`, `9007199254740992`, `9007199254740992`},
		{"an id that JavaScript rounded", true, `9007199254740993`, `9007199254740992`, `9007199254740993`},
	} {
		if got := string(editMerger{c.javaScript}.merge([]byte(c.sent), []byte(c.left))); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
