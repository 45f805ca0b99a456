package execution

import (
	"testing"

	"github.com/cairn-server/cairn/internal/jsonx"
)

func TestHeaderSettings(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ name, trace, baggage, want string }{
		{
			"LangSmith's members", "t", `langsmith-metadata=%7B%22a%22%3A%201%7D, langsmith-tags=x%2Cy,langsmith-project=a+b,other=1`,
			`{"langsmith-metadata":{"a":1},"langsmith-project":"a+b","langsmith-tags":["x","y"]}`,
		},
		{"malformed members", "t", `langsmith-metadata=%5B%5D,langsmith-tags=%zz,langsmith-project`, `{}`},
		{"baggage without a trace", "", `langsmith-project=p`, `{}`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			got := headerSettings(map[string]string{TraceHeader: tc.trace, BaggageHeader: tc.baggage, "thread_id": "forged"})
			want := jsonx.Merge(jsonx.AsObject([]byte(tc.want)), jsonx.Object{TraceHeader: jsonx.Encode(tc.trace), BaggageHeader: jsonx.Encode(tc.baggage)})
			if !jsonx.Same(got.JSON(), want.JSON()) {
				t.Errorf("settings = %s, want %s", got.JSON(), want.JSON())
			}
		})
	}
}
