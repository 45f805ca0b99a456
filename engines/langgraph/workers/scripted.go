package workers

import "encoding/json"

// ScriptedRequest is for tests that play a worker's side of a Call. It returns a request
// to give to Call.Serve, and a function that waits for the answer to it.
func ScriptedRequest(op Op, args json.RawMessage, blobs ...[]byte) (request Request, wait func() Reply) {
	outbox := newMailbox(nil)
	return Request{Op: op, Args: args, Blobs: blobs, id: 1, outbox: outbox}, func() Reply {
		<-outbox.filled
		answer, _ := outbox.next()
		return Reply{Args: answer.Args, Blobs: answer.blobs}
	}
}
