package feed

import (
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestAFeedLearnsOfARunsEndThatWasPolledBeforeItListened(t *testing.T) {
	t.Parallel()
	database := testdb.New(t)
	p := newPoller(database, db.NewNotices(database))
	watch := p.watch(subject{id: uuid.New(), isRun: true})
	defer watch.close()
	if err := p.poll(t.Context()); err != nil {
		t.Fatal(err)
	}
	changed := watch.next()
	if err := p.poll(t.Context()); err != nil {
		t.Fatal(err)
	}
	if changed.Err() == nil {
		t.Error("the feed was not told that the run is over")
	}
}
