package auth

import (
	"strings"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// Event is something that a caller asks to do, by the Agent Server's names.
type Event struct {
	Resource, Action string
}

func (e Event) String() string { return e.Resource + "." + e.Action }

// Read is the event for reading the same kind of resource.
func (e Event) Read() Event { return Event{e.Resource, "read"} }

// IDKey is the member of the event's value that names its resource.
func (e Event) IDKey() string { return strings.TrimSuffix(e.Resource, "s") + "_id" }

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

// blankValues has the members that a handler finds in an event's value, as they are when the request says nothing.
var blankValues = map[Event]string{
	AssistantsCreate: `{"assistant_id":null,"graph_id":null,"config":{},"context":{},"metadata":{},"name":"Untitled","if_exists":"raise"}`,
	AssistantsRead:   `{"assistant_id":null,"metadata":{}}`,
	AssistantsUpdate: `{"assistant_id":null,"graph_id":null,"config":{},"context":{},"metadata":{},"name":null,"version":null}`,
	AssistantsDelete: `{"assistant_id":null}`,
	AssistantsSearch: `{"graph_id":null,"metadata":{},"limit":10,"offset":0}`,

	ThreadsCreate: `{"thread_id":null,"metadata":{},"if_exists":"raise"}`,
	ThreadsRead:   `{"thread_id":null}`,
	ThreadsUpdate: `{"thread_id":null,"metadata":{},"action":null}`,
	ThreadsDelete: `{"thread_id":null}`,
	ThreadsSearch: `{"metadata":{},"values":{},"status":null,"ids":null,"thread_id":null,"limit":10,"offset":0}`,

	CronsCreate: `{"cron_id":null,"thread_id":null,"user_id":null,"schedule":null,"end_time":null,"payload":{},"metadata":{}}`,
	CronsRead:   `{"cron_id":null}`,
	CronsUpdate: `{"cron_id":null,"schedule":null,"payload":{},"metadata":{}}`,
	CronsDelete: `{"cron_id":null}`,
	CronsSearch: `{"assistant_id":null,"thread_id":null,"metadata":{},"limit":10,"offset":0}`,
}

func (e Event) blankValue() jsonx.Object { return jsonx.AsObject([]byte(blankValues[e])) }

// ValueIn picks out of a request's body what the event tells a handler.
func (e Event) ValueIn(body jsonx.Object) jsonx.Object {
	value := jsonx.Object{}
	for key := range e.blankValue() {
		if !jsonx.IsNull(body[key]) {
			value[key] = body[key]
		}
	}
	return value
}
