package errortext

import (
	"fmt"
	"testing"
)

func TestStrikeCredentials(t *testing.T) {
	for text, want := range map[string]string{
		"no postgres://app:pw@db/orders here":           "no postgres://***@db/orders here",
		"redis://:pw@cache:6379/0":                      "redis://***@cache:6379/0",
		"mongodb+srv://app:p@ss/w0rd@a,b/?tls=true":     "mongodb+srv://***@a,b/?tls=true",
		"amqp://app:1234@queue":                         "amqp://***@queue",
		"https://token@git.example/repo":                "https://***@git.example/repo",
		"'https://api.example/v1?q=1&api_key=k&x=2'":    "'https://api.example/v1?q=1&api_key=***&x=2'",
		"https://s3.example/a?X-Amz-Signature=abc":      "https://s3.example/a?X-Amz-Signature=***",
		"host=db user=app password='a b' dbname=orders": "host=db user=app password=*** dbname=orders",
		"Server=db;Pwd=pw;Database=orders":              "Server=db;Pwd=***;Database=orders",

		"http://localhost:8080/users/ada@example.com":  "",
		"https://example.com/@ada and ada@example.com": "",
		"https://example.com?to=ada@example.com":       "",
	} {
		if want == "" {
			want = text
		}
		if got := RedactCredentials(text); got != want {
			t.Errorf("RedactCredentials(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestEventsAsSomebodyWhoIsNoAdminSeesThem(t *testing.T) {
	for _, c := range []struct{ name, data, want string }{
		{"error", `{"error":"Own","message":"x"}`, `{"error":"Own","message":"` + Hidden + `"}`},
		{"error", `{"error":"Own","message":"x","bases":["ValueError"]}`, `{"error":"Own","message":"x"}`},
		{"error", `{"error":"Error","message":"x"}`, ""},
		{"tasks|a:1", `{"error":{"error":"Error","message":"x"}}`, `{"error":{"error":"Error","message":"` + Hidden + `"}}`},
		{"tasks", `{"z":1,"error":null,"result":{"error":"the graph's own"}}`, ""},
		{"lifecycle|a:1", `{"error":"x","error_class":"KeyError"}`, `{"error":"x"}`},
		{"lifecycle|a:1", `{"error":"x"}`, `{"error":"` + Hidden + `"}`},
		{"tools", `{"event":"tool-error","message":"x"}`, `{"event":"tool-error","message":"` + Hidden + `"}`},
		{"messages/blocks", `{"data":{"event":"error","message":"x"}}`, `{"data":{"event":"error","message":"` + Hidden + `"}}`},
		{"messages/blocks", `{"data":{"delta":{"text":"error"}}}`, ""},
		{"checkpoints", `{"tasks":[{"error":"Own('x')"},{"error":"ValueError('x')"}]}`, `{"tasks":[{"error":"Own('` + Hidden + `')"},{"error":"ValueError('x')"}]}`},
		{"checkpoints", `{"tasks":[{"state":{"tasks":[{"error":"no class"}]}}]}`, `{"tasks":[{"state":{"tasks":[{"error":"` + Hidden + `"}]}}]}`},
		{"events", `{"data":{"chunk":[[],"tools",{"error":"x"}]}}`, `{"data":{"chunk":[[],"tools",{"error":"` + Hidden + `"}]}}`},
		{"values", `{"error":"the graph's own"}`, ""},
		{"custom", `{"error":"the graph's own"}`, ""},
	} {
		if c.want == "" {
			c.want = c.data
		}
		if got := string(View{}.Event(c.name, []byte(c.data))); got != c.want {
			t.Errorf("%s %s became %s, want %s", c.name, c.data, got, c.want)
		}
	}
}

func TestDetail(t *testing.T) {
	err := fmt.Errorf("the store failed: %w", Private("no route to redis://u:p@cache"))
	for view, want := range map[View]string{{}: "the store failed: " + Hidden, {Full: true}: "the store failed: no route to redis://***@cache"} {
		if got := view.Detail(err, err.Error()); got != want {
			t.Errorf("%+v sees %q, want %q", view, got, want)
		}
	}
}
