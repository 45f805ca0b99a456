// Command go-agent is an agent without LangGraph that keeps its checkpoints in Cairn.
// It counts the words of each argument, one step for each. Kill it and start it again: it goes on where it was.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"
)

// state is all that the agent needs to go on.
type state struct {
	Todo  []string `json:"todo"`
	Done  []string `json:"done"`
	Words int      `json:"words"`
}

type checkpoint struct {
	ID     *string `json:"checkpoint_id,omitempty"`
	Parent *string `json:"parent_checkpoint_id"`
	Values state   `json:"values"`
}

var errNotFound = errors.New("not found")

func main() {
	server := flag.String("url", "http://127.0.0.1:8123", "where Cairn listens")
	thread := flag.String("thread", "00000000-0000-4000-8000-000000000001", "the job's thread, a UUID")
	pace := flag.Duration("pace", time.Second, "how long a step takes")
	flag.Parse()
	if err := work(*server, *thread, flag.Args(), *pace); err != nil {
		log.Fatal(err)
	}
}

func work(server, thread string, tasks []string, pace time.Duration) error {
	if err := call(http.MethodPost, server+"/threads", map[string]string{"thread_id": thread, "if_exists": "do_nothing"}, new(any)); err != nil {
		return err
	}
	checkpoints := server + "/threads/" + thread + "/checkpoints"
	var head checkpoint
	switch err := call(http.MethodGet, checkpoints+"/latest", nil, &head); {
	case errors.Is(err, errNotFound):
		head.Values.Todo = tasks
	case err != nil:
		return err
	default:
		fmt.Printf("resuming after step %d\n", len(head.Values.Done))
	}

	for len(head.Values.Todo) > 0 {
		now := head.Values
		time.Sleep(pace) // a model or a tool would be called here
		next := state{Todo: now.Todo[1:], Done: append(now.Done, now.Todo[0]), Words: now.Words + len(strings.Fields(now.Todo[0]))}
		// If another copy of the agent has stored a step meanwhile, this is refused with 409.
		var stored checkpoint
		if err := call(http.MethodPost, checkpoints, checkpoint{Parent: head.ID, Values: next}, &stored); err != nil {
			return err
		}
		head = stored
		fmt.Printf("step %d is stored\n", len(next.Done))
	}
	fmt.Printf("finished: %d words\n", head.Values.Words)
	return nil
}

func call(method, url string, body, reply any) error {
	var sent bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&sent).Encode(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequest(method, url, &sent)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if token := os.Getenv("CAIRN_TOKEN"); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return json.NewDecoder(response.Body).Decode(reply)
	}
	detail, _ := io.ReadAll(response.Body)
	if response.StatusCode == http.StatusNotFound {
		return fmt.Errorf("%s %s: %w: %s", method, url, errNotFound, detail)
	}
	return fmt.Errorf("%s %s: %s: %s", method, url, response.Status, detail)
}
