package feed_test

import (
	"net/http"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/feed"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

func followThread(t *testing.T, r *rt.Replica, caller auth.Caller, id string, after int64) *feed.ThreadFeed {
	t.Helper()
	f, err := r.Feeds.FollowThread(t.Context(), caller, uuid.MustParse(id), after)
	rt.Must(t, err)
	t.Cleanup(f.Close)
	return f
}

func owner(name string) auth.Caller {
	return auth.System.With(auth.ThreadsRead, auth.Filter{{Contains: jsonx.Object{"owner": jsonx.Encode(name)}}})
}

func handOver(thread rt.Thread, name string) {
	thread.Do(http.MethodPatch, thread.Path, rt.Body{"metadata": rt.Body{"owner": name}}).OK()
}

// collect returns what a replay gives.
func collect(replay func(each func(events.Event) error) error) string {
	var r reading
	r.err = replay(func(event events.Event) error {
		r.events = append(r.events, event)
		return nil
	})
	return r.String()
}

func replayed(t *testing.T, f *feed.ThreadFeed, after int64) string {
	t.Helper()
	return collect(func(each func(events.Event) error) error { return f.Replay(t.Context(), after, each) })
}

func TestFollowingAThread(t *testing.T) {
	t.Parallel()
	const oneRun = "metadata values end:success"
	onBothReplicas(t, map[string]func(*testing.T, rt.Thread, *rt.Replica){
		"from before it exists": func(t *testing.T, _ rt.Thread, r *rt.Replica) {
			thread := r.Thread(t, uuid.NewString())
			f := followThread(t, r, auth.System, thread.ID, events.Start)
			rt.Equal(t, "a replay", replayed(t, f, events.Start), "")
			result := readUntil(t, f.Feed, events.NameEnd, 1)
			thread.Start(resumable(rt.Say("A")).With("if_not_exists", "create"))
			r.Feeds.AnnounceThread(f.ThreadID())
			rt.Equal(t, "events", rt.Receive(t, "the run", result).String(), oneRun)
		},
		"across runs, and again from any event": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			first := finished(t, r, thread, rt.Say("A"))
			f := followThread(t, r, auth.System, thread.ID, events.Start)
			past := read(t, f.Feed)
			rt.Equal(t, "the past", past.String(), oneRun)
			finished(t, r, thread, rt.Say("B"))
			rt.Equal(t, "a replay up to where it stands", replayed(t, f, past.events[0].ID), "values end:success")
			rt.Equal(t, "the next run", read(t, f.Feed).String(), oneRun)

			resumed := followThread(t, r, auth.System, thread.ID, past.events[1].ID)
			rt.Equal(t, "a resumed feed", rt.Receive(t, "both ends", readUntil(t, resumed.Feed, events.NameEnd, 2)).String(), "end:success "+oneRun)
			row, err := r.Threads.Get(t.Context(), auth.System, f.ThreadID())
			rt.Must(t, err)
			rt.Equal(t, "a replay of one run", collect(func(each func(events.Event) error) error {
				return r.Feeds.Replay(t.Context(), row, uuid.MustParse(first), each)
			}), oneRun)
			_, err = r.Feeds.FollowThread(t.Context(), auth.System, row.ID, events.LastID(3))
			rt.Equal(t, "whether an id of the future is invalid", fault.Is(err, fault.Invalid), true)
		},
		"its plain log has runs that are not resumable": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			row, err := r.Threads.Get(t.Context(), auth.System, uuid.MustParse(thread.ID))
			rt.Must(t, err)
			f, err := r.Feeds.FollowLog(t.Context(), row, events.Live)
			rt.Must(t, err)
			t.Cleanup(f.Close)
			for range 2 {
				thread.Start(rt.Say("A"))
				rt.Equal(t, "events", read(t, f).String(), oneRun)
			}
		},
		"a run that asks for the thread protocol is kept, whatever else it says": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			asking := rt.Say("A").With("stream_resumable", false).With("config", rt.Body{"configurable": rt.Body{"__event_streaming_v2": true}})
			awaitLog(t, r, thread.Start(asking))
			got := read(t, followThread(t, r, auth.System, thread.ID, events.Start).Feed)
			rt.Equal(t, "events", got.String(), "metadata updates values end:success")
			rt.Equal(t, "the graph's name, which only the protocol's runs give", got.events[3].End().GraphName, "agent")
		},
		"until it is deleted": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			f := followThread(t, r, auth.System, thread.ID, events.Start)
			next, done := r.Feeds.WatchThread(f.ThreadID())
			defer done()
			changed := next()
			thread.Do(http.MethodDelete, thread.Path, nil).Want(http.StatusNoContent)
			thread.Post("/threads", rt.Body{"thread_id": thread.ID}).OK()
			rt.Equal(t, "whether it ends with NotFound, even if the id is used again", fault.Is(read(t, f.Feed).err, fault.NotFound), true)
			rt.Receive(t, "a watcher to be told", changed.Done())
		},
		"until it changes hands": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			handOver(thread, "ada")
			_, err := r.Feeds.FollowThread(t.Context(), owner("bob"), uuid.MustParse(thread.ID), events.Start)
			rt.Equal(t, "whether another user finds nothing", fault.Is(err, fault.NotFound), true)
			f, renewed := followThread(t, r, owner("ada"), thread.ID, events.Start), followThread(t, r, owner("ada"), thread.ID, events.Start)
			rt.Equal(t, "whether a new authorization counts", fault.Is(renewed.Confirm(t.Context(), owner("bob")), fault.NotFound), true)

			handOver(thread, "bob")
			thread.Wait(rt.Say("secret"))
			got := read(t, f.Feed)
			rt.Equal(t, "events", len(got.events), 0)
			rt.Equal(t, "whether it ends with NotFound", fault.Is(got.err, fault.NotFound), true)
		},
		"without the content of runs before a branch": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			finished(t, r, thread, rt.Say("A"))
			created, err := r.Runs.Create(t.Context(), auth.System, resources.NewRun{
				ThreadID: uuid.MustParse(thread.ID), Protocol: true,
				RunRequest: resources.RunRequest{AssistantID: "agent", MultitaskStrategy: "enqueue", CheckpointID: thread.Head()},
			})
			rt.Must(t, err)
			awaitLog(t, r, created[0].Run.ID.String())
			f := followThread(t, r, auth.System, thread.ID, events.Start)
			got := rt.Receive(t, "both ends", readUntil(t, f.Feed, events.NameEnd, 2))
			rt.Equal(t, "the first run", reading{events: got.events[:2]}.String(), "metadata end:success")
			rt.Equal(t, "a replay", replayed(t, f, events.Start), got.String())
		},
	})
}

func TestAThreadsLostEndIsMadeUp(t *testing.T) {
	t.Parallel()
	home, away, clock := startWithClock(t)
	thread := home.NewThread(t)
	finished(t, home, thread, rt.Say("A"))
	finished(t, home, thread, rt.Say("B"))
	loseEvents(t, home)

	f := followThread(t, away, auth.System, thread.ID, events.LastID(1))
	got := readAsTimePasses(t, f.Feed, clock)
	rt.Equal(t, "events", got.String(), "gap end:success")
	rt.Equal(t, "the end's id", got.last().ID, events.LastID(2))
	rt.Equal(t, "result", string(got.last().End().Result), `{"log":"A B"}`)
	rt.Equal(t, "a replay", replayed(t, f, events.LastID(1)), got.String())
}

func TestANewClientHearsOfAnExpiredRunOnlyIfItIsPaused(t *testing.T) {
	t.Parallel()
	home, away, clock := startWithClock(t)
	paused, done := home.NewThread(t), home.NewThread(t)
	attempt := paused.Hold(resumable(rt.Held("A")))
	attempt.End(attempt.Pause(t.Context(), "id", "why?"))
	awaitLog(t, home, attempt.ID)
	finished(t, home, done, rt.Say("A"))
	loseEvents(t, home)
	home.Exec(t, `UPDATE cairn.threads SET updated_at = now() - interval '1 hour'`)

	got := readAsTimePasses(t, followThread(t, away, auth.System, paused.ID, events.Start).Feed, clock)
	rt.Equal(t, "the paused thread's events", got.String(), "end:interrupted")
	rt.Contains(t, "result", string(got.last().End().Result), "why?")

	result := readUntil(t, followThread(t, away, auth.System, done.ID, events.Start).Feed, events.NameEnd, 1)
	done.Start(rt.Say("B"))
	rt.Equal(t, "the other's result", string(rt.Receive(t, "the next run", result).last().End().Result), `{"log":"A B"}`)
}
