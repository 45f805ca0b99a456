package langgraph

import (
	"encoding/json"
	"fmt"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
)

// What the server asks of a worker.
const (
	opRun         workers.Op = "run"
	opReadState   workers.Op = "read_state"
	opReadHistory workers.Op = "read_history"
	opUpdateState workers.Op = "update_state"
	opDraw        workers.Op = "draw"
	opSchemas     workers.Op = "schemas"
	opSubgraphs   workers.Op = "subgraphs"
)

// What a worker sends during a call.
const (
	opGet             workers.Op = "get"
	opList            workers.Op = "list"
	opListPage        workers.Op = "list_page"
	opListThreads     workers.Op = "threads"
	opChannelHistory  workers.Op = "history"
	opPut             workers.Op = "put"
	opPutWrites       workers.Op = "put_writes"
	opPrune           workers.Op = "prune"
	opCopyThread      workers.Op = "copy_thread"
	opDeleteForRuns   workers.Op = "delete_for_runs"
	opStates          workers.Op = "states"
	opSpan            workers.Op = "span"
	opPauseEvent      workers.Op = "pause_event"
	opStaleInterrupts workers.Op = "stale_interrupts"
	opCheckAnswer     workers.Op = "check_answer"
	opAnswersChecked  workers.Op = "answers_checked"
	opPossibleRefusal workers.Op = "possible_refusal"
	opAliases         workers.Op = "aliases"
	opBeginWrite      workers.Op = "begin_write"
)

// The checkpointer's calls, as workers encode them. A value's bytes travel as a blob beside the JSON.

type wireValue struct {
	Type string `json:"type"`
	Blob int    `json:"blob"`
}

type wireWrite struct {
	Task    string    `json:"task"`
	Path    string    `json:"path,omitempty"`
	Index   int       `json:"index,omitempty"`
	Channel string    `json:"channel"`
	Value   wireValue `json:"value"`
}

type wireCheckpoint struct {
	Namespace string `json:"namespace"`
	ID        string `json:"id"`
	Parent    string `json:"parent"`
	// Metadata is the number of a blob.
	Metadata int                  `json:"metadata"`
	Body     wireValue            `json:"body"`
	Values   map[string]wireValue `json:"values"`
	Writes   []wireWrite          `json:"writes"`
}

type wireHistory struct {
	Seed   *wireValue  `json:"seed,omitempty"`
	Writes []wireWrite `json:"writes"`
}

// saverCall has the arguments of every call.
type saverCall struct {
	wireCheckpoint
	Thread        string   `json:"thread"`
	Unchanged     []string `json:"unchanged"`
	AllNamespaces bool     `json:"all_namespaces"`
	Before        string   `json:"before"`
	Limit         *int     `json:"limit"`
	Channels      []string `json:"channels"`
	Keep          int      `json:"keep"`
	Target        string   `json:"target"`
	Runs          []string `json:"runs"`

	blobs [][]byte
	// missing is set when a blob was asked for that the frame does not have.
	missing error
}

func saverCallIn(request workers.Request) (*saverCall, error) {
	call := &saverCall{blobs: request.Blobs}
	if err := json.Unmarshal(request.Args, call); err != nil {
		return nil, fmt.Errorf("read a worker's %s: %w", request.Op, err)
	}
	return call, nil
}

func (c *saverCall) blob(number int) []byte {
	if number < 0 || number >= len(c.blobs) {
		c.missing = fmt.Errorf("a worker's call has no blob %d", number)
		return nil
	}
	return c.blobs[number]
}

func (c *saverCall) value(v wireValue) checkpoints.Value {
	return checkpoints.Value{Type: v.Type, Data: c.blob(v.Blob)}
}

func (c *saverCall) checkpoint() (checkpoints.Checkpoint, error) {
	checkpoint := checkpoints.Checkpoint{
		Namespace: c.Namespace, ID: c.ID, ParentID: c.Parent, Body: c.value(c.Body),
		Metadata: json.RawMessage(c.blob(c.Metadata)), Channels: map[string]checkpoints.Value{},
	}
	for name, value := range c.Values {
		checkpoint.Channels[name] = c.value(value)
	}
	return checkpoint, c.missing
}

func (c *saverCall) query() checkpoints.Query {
	query := checkpoints.Query{ID: c.ID, Before: c.Before, Metadata: c.blob(0)}
	if !c.AllNamespaces {
		query.Namespace = &c.Namespace
	}
	if c.Limit != nil {
		query.Limit = *c.Limit
	}
	return query
}

func (c *saverCall) writes() ([]checkpoints.Write, error) {
	writes := make([]checkpoints.Write, len(c.Writes))
	for i, w := range c.Writes {
		writes[i] = checkpoints.Write{TaskID: w.Task, TaskPath: w.Path, Index: w.Index, Channel: w.Channel, Value: c.value(w.Value)}
	}
	return writes, c.missing
}

// answer collects the blobs of a reply.
type answer struct {
	blobs [][]byte
}

func (a *answer) blob(data []byte) int {
	a.blobs = append(a.blobs, data)
	return len(a.blobs) - 1
}

func (a *answer) value(v checkpoints.Value) wireValue { return wireValue{v.Type, a.blob(v.Data)} }

func (a *answer) writes(writes []checkpoints.Write) []wireWrite {
	rows := make([]wireWrite, len(writes))
	for i, w := range writes {
		rows[i] = wireWrite{Task: w.TaskID, Channel: w.Channel, Value: a.value(w.Value)}
	}
	return rows
}

func (a *answer) tuples(tuples []checkpoints.Tuple) []wireCheckpoint {
	rows := make([]wireCheckpoint, len(tuples))
	for i, t := range tuples {
		rows[i] = wireCheckpoint{
			Namespace: t.Namespace, ID: t.ID, Parent: t.ParentID, Metadata: a.blob(t.Metadata),
			Body: a.value(t.Body), Values: map[string]wireValue{}, Writes: a.writes(t.Writes),
		}
		for name, value := range t.Channels {
			rows[i].Values[name] = a.value(value)
		}
	}
	return rows
}

func (a *answer) histories(channels []string, histories map[string]checkpoints.History) map[string]wireHistory {
	rows := map[string]wireHistory{}
	for _, channel := range channels {
		row := wireHistory{Writes: a.writes(histories[channel].Writes)}
		if seed := histories[channel].Seed; seed != nil {
			row.Seed = new(a.value(*seed))
		}
		rows[channel] = row
	}
	return rows
}
