package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	concurrency = 32
	stepCount   = 100
	tokenCount  = 2000
)

// bench is what the workloads of one invocation share.
type bench struct {
	*client
	duration time.Duration
	turns    int
	tag      string // keeps this invocation's data apart from earlier ones

	chat       chat // set by conversation
	chatError  error
	searchable []string // set by seedThreads
}

type message struct {
	ID      string `json:"id"`
	Type    string `json:"type"`
	Content string `json:"content"`
}

type messages struct {
	Messages []message `json:"messages"`
}

func say(graph, text string) object {
	return object{"assistant_id": graph, "input": object{"messages": []object{{"type": "human", "content": text}}}}
}

func (b *bench) echo(ctx context.Context, i int) (time.Duration, error) {
	text := fmt.Sprint("hello ", i)
	var out messages
	took, err := b.runFresh(ctx, say("echo", text), &out)
	if m := out.Messages; err == nil && (len(m) != 2 || m[0].Content != text || m[1].Type != "ai" || m[1].Content != "echo: "+text) {
		err = fmt.Errorf("echo of %q returned %+v", text, m)
	}
	return took, err
}

func (b *bench) runLatency(ctx context.Context) (result, error) {
	if _, err := loop(ctx, 1, 20, time.Second, b.echo); err != nil { // warm-up
		return nil, err
	}
	return b.timed(ctx, 1, 1000, b.echo)
}

func (b *bench) runThroughput(ctx context.Context) (result, error) {
	return b.timed(ctx, concurrency, 20000, b.echo)
}

func (b *bench) steps(ctx context.Context) (result, error) {
	res := result{}
	for _, mode := range []string{"sync", "async", "exit"} {
		samples, err := loop(ctx, 1, 15, b.duration, func(ctx context.Context, _ int) (time.Duration, error) {
			var out struct{ Count int }
			took, err := b.runFresh(ctx, object{
				"assistant_id": "steps",
				"input":        object{"n": stepCount},
				"config":       object{"recursion_limit": stepCount + 10},
				"durability":   mode,
			}, &out)
			if err == nil && out.Count != stepCount {
				err = fmt.Errorf("counted to %d, want %d", out.Count, stepCount)
			}
			return took, err
		})
		if err != nil {
			return nil, fmt.Errorf("durability %s: %w", mode, err)
		}
		res[mode+"_n"] = len(samples)
		res[mode+"_ms_per_step"] = round(percentile(samples, 50) / stepCount)
	}
	return res, nil
}

// tokens streams n tokens and checks that each arrives once, in order.
func (b *bench) tokens(ctx context.Context, n int) (firstEvent, firstToken, took time.Duration, err error) {
	id, _, err := b.newThread(ctx, nil)
	if err != nil {
		return 0, 0, 0, err
	}
	events, took, err := b.streamRun(ctx, id, object{
		"assistant_id": "tokens", "input": object{"n": n}, "stream_mode": []string{"messages-tuple"},
	})
	if err != nil {
		return 0, 0, 0, err
	}
	seen := 0
	for _, e := range events {
		if e.name == "error" {
			return 0, 0, 0, fmt.Errorf("run failed: %.200s", e.data)
		}
		if e.name != "messages" {
			continue
		}
		var tuple [2]message // chunk, metadata
		if err := decode(e.data, &tuple); err != nil {
			return 0, 0, 0, err
		}
		got := tuple[0].Content
		if got == "" { // a model may close with an empty chunk
			continue
		}
		if want := fmt.Sprintf("t%d ", seen); got != want {
			return 0, 0, 0, fmt.Errorf("got token %.40q, want %q", got, want)
		}
		seen++
		if seen == 1 {
			firstToken = e.at
		}
	}
	if seen != n {
		return 0, 0, 0, fmt.Errorf("got %d tokens, want %d", seen, n)
	}
	return events[0].at, firstToken, took, nil
}

func (b *bench) stream(ctx context.Context) (result, error) {
	var firstEvents []time.Duration
	firstTokens, err := loop(ctx, 1, 200, b.duration, func(ctx context.Context, _ int) (time.Duration, error) {
		firstEvent, firstToken, _, err := b.tokens(ctx, 5)
		firstEvents = append(firstEvents, firstEvent)
		return firstToken, err
	})
	if err != nil {
		return nil, err
	}
	long, err := loop(ctx, 1, 9, b.duration, func(ctx context.Context, _ int) (time.Duration, error) {
		_, _, took, err := b.tokens(ctx, tokenCount)
		return took, err
	})
	if err != nil {
		return nil, err
	}
	return result{
		"short_n":            len(firstTokens),
		"first_event_p50_ms": percentile(firstEvents, 50),
		"first_token_p50_ms": percentile(firstTokens, 50),
		"long_n":             len(long),
		"tokens_per_s":       round(tokenCount * 1000 / percentile(long, 50)),
	}, nil
}

// graphs checks the graphs that no timed workload uses.
func (b *bench) graphs(ctx context.Context) (result, error) {
	id, _, err := b.newThread(ctx, nil)
	if err != nil {
		return nil, err
	}
	var out struct{ Decision, Recalled string }
	if _, err := b.run(ctx, id, object{"assistant_id": "approve", "input": object{"question": "Ship?"}}, &out); err != nil {
		return nil, err
	}
	var state struct{ Next []string }
	if _, err := b.call(ctx, "GET", "/threads/"+id+"/state", nil, &state); err != nil {
		return nil, err
	}
	if !slices.Equal(state.Next, []string{"ask"}) {
		return nil, fmt.Errorf("approve: next is %v, want [ask]", state.Next)
	}
	if _, err := b.run(ctx, id, object{"assistant_id": "approve", "command": object{"resume": "yes"}}, &out); err != nil {
		return nil, err
	}
	if out.Decision != "yes" {
		return nil, fmt.Errorf("approve: decision is %q, want yes", out.Decision)
	}

	for _, input := range []object{{"key": b.tag, "text": "kept"}, {"key": b.tag}} {
		out.Recalled = ""
		if _, err := b.runFresh(ctx, object{"assistant_id": "memory", "input": input}, &out); err != nil {
			return nil, err
		}
		if out.Recalled != "kept" {
			return nil, fmt.Errorf("memory: input %v recalled %q, want kept", input, out.Recalled)
		}
	}

	if id, _, err = b.newThread(ctx, nil); err != nil {
		return nil, err
	}
	events, _, err := b.streamRun(ctx, id, say("fail", "go"))
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(events, func(e event) bool { return e.name == "error" })
	if i < 0 {
		return nil, fmt.Errorf("fail: no error among %d events", len(events))
	}
	return result{"error_text_reaches_client": strings.Contains(string(events[i].data), "deliberate failure")}, nil
}
