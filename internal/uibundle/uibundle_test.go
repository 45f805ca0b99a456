package uibundle

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/cairn-server/cairn/internal/config"
)

var oneEntry = &config.Project{UI: config.UI{Entries: []config.UIEntry{{Namespace: "agent"}}}}

func giving(global string, err error) BuildFunc {
	return func(context.Context, *config.Project, config.UIEntry) (Bundle, error) {
		return Bundle{Global: global}, err
	}
}

func TestAFailedBuildKeepsTheLastBundle(t *testing.T) {
	bundles, broken := New(), errors.New("broken")
	defer bundles.Close()
	for i, step := range []struct {
		build   BuildFunc
		want    string
		wantErr error
	}{{giving("", broken), "", broken}, {giving("one", nil), "one", nil}, {giving("", broken), "one", nil}, {giving("two", nil), "two", nil}} {
		bundles.Build(oneEntry, step.build)
		if got, err := bundles.Get(t.Context(), "agent"); got.Global != step.want || !errors.Is(err, step.wantErr) {
			t.Errorf("step %d: got %q and %v, want %q and %v", i, got.Global, err, step.want, step.wantErr)
		}
	}
}

func TestARequestWaitsForTheNewestBuild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bundles, release, got := New(), make(chan struct{}), make(chan string)
		defer bundles.Close()
		bundles.Build(oneEntry, func(context.Context, *config.Project, config.UIEntry) (Bundle, error) {
			<-release
			return Bundle{Global: "first"}, nil
		})
		go func() {
			bundle, _ := bundles.Get(t.Context(), "agent")
			got <- bundle.Global
		}()
		synctest.Wait()
		bundles.Build(oneEntry, func(context.Context, *config.Project, config.UIEntry) (Bundle, error) {
			t.Error("a build ran although a later one was queued")
			return Bundle{}, nil
		})
		bundles.Build(oneEntry, giving("third", nil))
		close(release)
		if global := <-got; global != "third" {
			t.Errorf("got the %s bundle", global)
		}
	})
}
