package api

import (
	"slices"
	"testing"

	"github.com/cairn-server/cairn/execution/events"
)

func TestStreamFilter(t *testing.T) {
	t.Parallel()
	names := []string{"metadata", "values", "messages/partial", "values|a:1", "values|a:10", "messages|a:1|b:2", "values|a:1|tools:3", "lifecycle|a:1|tools:3", "error"}
	for _, tc := range []struct {
		filter streamFilter
		want   []string
	}{
		{streamFilter{}, names},
		{streamFilter{Modes: []string{"custom"}}, []string{"metadata", "error"}},
		{streamFilter{Modes: []string{"custom"}, joining: true}, []string{"error"}},
		{streamFilter{joining: true}, names},
		{streamFilter{Modes: []string{"messages-tuple"}}, []string{"metadata", "messages/partial", "messages|a:1|b:2", "error"}},
		{streamFilter{Namespaces: []string{"a:1"}}, []string{"metadata", "values|a:1", "messages|a:1|b:2", "lifecycle|a:1|tools:3", "error"}},
		{streamFilter{Modes: []string{"values"}, Namespaces: []string{""}}, []string{"metadata", "values", "values|a:1", "values|a:10", "error"}},
		{streamFilter{Modes: []string{"values"}, Namespaces: []string{"a:10", "a:1|tools:3"}}, []string{"metadata", "values|a:10", "values|a:1|tools:3", "error"}},
	} {
		got := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !tc.filter.admits(events.Event{Name: name}) })
		if !slices.Equal(got, tc.want) {
			t.Errorf("%+v admits %q, want %q", tc.filter, got, tc.want)
		}
	}
	retry := events.Event{Name: "metadata", Data: []byte(`{"attempt":2}`)}
	if !(streamFilter{Modes: []string{"custom"}, joining: true}).admits(retry) {
		t.Error("a retry's metadata is left out")
	}
}
