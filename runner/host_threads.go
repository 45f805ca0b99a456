package runner

import (
	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
)

const threadsPerPage = 200

type wireThread struct {
	ID  uuid.UUID `json:"id"`
	Key int64     `json:"key"`
}

// listThreads serves a checkpointer that was asked to list without a thread_id, a page at a time.
func (h *host) listThreads(request workers.Request) error {
	threads, err := h.runner.options.Threads.After(h.ctx, gjson.GetBytes(request.Args, "after").Int(), threadsPerPage)
	if err != nil {
		return err
	}
	page := make([]wireThread, len(threads))
	for i, thread := range threads {
		page[i] = wireThread{thread.ID, thread.Key}
	}
	request.Answer(page, nil)
	return nil
}
