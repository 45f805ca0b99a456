package api

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/engines"
)

// discardingWriter keeps the cost of storing a response out of a benchmark.
type discardingWriter struct{ http.ResponseWriter }

func (discardingWriter) Write(body []byte) (int, error) { return len(body), nil }

// BenchmarkStateResponse measures the way from a rendered state to the bytes that a client is sent.
func BenchmarkStateResponse(b *testing.B) {
	const details = `{"next":["ask"],"interrupts":[{"id":"i","value":"Sure?"}],"metadata":{"source":"loop","step":3},
		"tasks":[{"id":"t","name":"ask","path":["__pregel_pull","ask"],"interrupts":[{"id":"i","value":"Sure?"}]}],
		"checkpoint":{"thread_id":"t","checkpoint_id":"b"},"parent_checkpoint":{"thread_id":"t","checkpoint_id":"a"}}`
	message := `{"type":"ai","content":"` + strings.Repeat("word ", 100) + `"},`
	w, r := discardingWriter{httptest.NewRecorder()}, httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/", nil)
	encode := func(state engines.State) json.RawMessage { return new(stateSelection).encode(presentState(r, state)) }
	for size, messages := range map[string]int{"1kB": 2, "1MB": 2000} {
		state, err := engines.ParseState([]byte(`{"messages":[`+strings.Repeat(message, messages)+`null]}`), []byte(details))
		if err != nil {
			b.Fatal(err)
		}
		history := func(yield func(engines.State, error) bool) {
			for range 10 {
				if !yield(state, nil) {
					return
				}
			}
		}
		b.Run("state/"+size, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_ = httpx.Reply(w, encode(state), nil)
			}
		})
		b.Run("history/"+size, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_ = httpx.ReplyList(w, r, history, encode)
			}
		})
	}
}
