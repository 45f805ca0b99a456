package auth

// Event is something that a caller asks to do, by the Agent Server's names.
type Event struct {
	Resource, Action string
}

func (e Event) String() string { return e.Resource + "." + e.Action }

const (
	assistants = "assistants"
	threads    = "threads"
	crons      = "crons"
	items      = "store"
)

// The events. Those of a run are its thread's.
var (
	AssistantsCreate = Event{assistants, "create"}
	AssistantsRead   = Event{assistants, "read"}
	AssistantsUpdate = Event{assistants, "update"}
	AssistantsDelete = Event{assistants, "delete"}
	AssistantsSearch = Event{assistants, "search"}

	ThreadsCreate    = Event{threads, "create"}
	ThreadsRead      = Event{threads, "read"}
	ThreadsUpdate    = Event{threads, "update"}
	ThreadsDelete    = Event{threads, "delete"}
	ThreadsSearch    = Event{threads, "search"}
	ThreadsCreateRun = Event{threads, "create_run"}

	CronsCreate = Event{crons, "create"}
	CronsRead   = Event{crons, "read"}
	CronsUpdate = Event{crons, "update"}
	CronsDelete = Event{crons, "delete"}
	CronsSearch = Event{crons, "search"}
)
