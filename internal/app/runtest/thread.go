package runtest

import (
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/app/testserver"
)

// Thread is a client of one thread, through one replica. Its methods end the test if a request fails.
type Thread struct {
	testserver.Client
	ID, Path string
	t        testing.TB
	replica  *Replica
}

// NewThread creates a thread.
func (r *Replica) NewThread(t testing.TB) Thread {
	t.Helper()
	return r.Thread(t, r.Client(t).Post("/threads", "{}").OK().Get("thread_id").Str)
}

// Thread returns a client of a thread, which need not exist.
func (r *Replica) Thread(t testing.TB, id string) Thread {
	return Thread{Client: r.Client(t), ID: id, Path: "/threads/" + id, t: t, replica: r}
}

// Cases are subtests by name.
type Cases map[string]func(*testing.T, Thread)

// OnNewThreads runs the cases in parallel, each on a thread of its own.
func (r *Replica) OnNewThreads(t *testing.T, cases Cases) {
	t.Helper()
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, r.NewThread(t))
		})
	}
}

// Create asks for a run, and leaves the response to the caller.
func (th Thread) Create(body Body) testserver.Response {
	th.t.Helper()
	return th.Post(th.Path+"/runs", body)
}

// Start creates a run, and returns its id.
func (th Thread) Start(body Body) string {
	th.t.Helper()
	return th.Create(body).OK().Get("run_id").Str
}

// Hold creates a held run, and waits for its first attempt.
func (th Thread) Hold(body Body) *Attempt {
	th.t.Helper()
	return th.replica.Attempt(th.t, th.Start(body))
}

// Wait creates a run, and returns its result.
func (th Thread) Wait(body Body) testserver.Response {
	th.t.Helper()
	return th.Post(th.Path+"/runs/wait", body).OK()
}

// Pause leaves the thread waiting for the answer to a question.
func (th Thread) Pause(word string) {
	th.t.Helper()
	attempt := th.Hold(Held(word))
	attempt.End(attempt.Pause(th.t.Context(), strings.Repeat("a", 32), "why?"))
	th.Join(attempt.ID)
}

// Join returns a run's result.
func (th Thread) Join(run string) testserver.Response {
	th.t.Helper()
	return th.Get(th.Path + "/runs/" + run + "/join").OK()
}

// Cancel stops a run with "interrupt" or "rollback", and waits until it has ended.
func (th Thread) Cancel(run, action string) {
	th.t.Helper()
	th.Post(th.Path+"/runs/"+run+"/cancel?wait=1&action="+action, nil).Want(http.StatusNoContent)
}

// MakeDue ends a delayed run's wait.
func (th Thread) MakeDue(run string) {
	th.t.Helper()
	th.replica.Exec(th.t, `UPDATE cairn.runs SET due_at = now() WHERE run_id = $1`, run)
	th.replica.Queue.Announce(true, false)
}

// Run reads a run, which may be gone.
func (th Thread) Run(run string) testserver.Response {
	th.t.Helper()
	return th.Get(th.Path + "/runs/" + run)
}

// Runs returns the statuses of the thread's runs, oldest first, with spaces between them.
func (th Thread) Runs() string {
	th.t.Helper()
	return strings.Join(th.Get(th.Path+"/runs?limit=100").OK().Strings("@reverse.#.status"), " ")
}

// Row reads the thread.
func (th Thread) Row() testserver.Response {
	th.t.Helper()
	return th.Get(th.Path).OK()
}

// Status returns the thread's status.
func (th Thread) Status() string {
	th.t.Helper()
	return th.Row().Get("status").Str
}

// State reads the thread's state.
func (th Thread) State() testserver.Response {
	th.t.Helper()
	return th.Get(th.Path + "/state").OK()
}

// Log returns the words in the thread's state.
func (th Thread) Log() string {
	th.t.Helper()
	return th.State().Get("values.log").Str
}

// Head returns the id of the newest checkpoint.
func (th Thread) Head() string {
	th.t.Helper()
	return th.State().Get("checkpoint.checkpoint_id").Str
}

// Said returns all the words that graphs have added to the thread, even those that were not kept.
func (th Thread) Said() string {
	s := th.replica.script
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.said[th.ID], " ")
}

// RunID returns the id of the run that a response or a stream is about.
func RunID(response testserver.Response) string {
	return path.Base(response.Header.Get("Content-Location"))
}
