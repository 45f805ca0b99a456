package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

const (
	agentTurns   = 50
	edgeTurns    = 20 // at each end of a conversation, whose median is reported
	historyLimit = 10
)

// chat is a thread and the messages that it should hold.
type chat struct {
	thread     string
	transcript []message
}

func (b *bench) conversation(ctx context.Context) (res result, _ error) {
	b.chat, res, b.chatError = b.converse(ctx, "chat", b.turns)
	return res, b.chatError
}

func (b *bench) agent(ctx context.Context) (result, error) {
	_, res, err := b.converse(ctx, "agent", agentTurns)
	return res, err
}

func (b *bench) converse(ctx context.Context, graph string, turns int) (chat, result, error) {
	id, _, err := b.newThread(ctx, nil)
	if err != nil {
		return chat{}, nil, err
	}
	var transcript []message
	var raw json.RawMessage
	start := time.Now()
	samples, err := loop(ctx, 1, turns, 0, func(ctx context.Context, i int) (time.Duration, error) {
		question := fmt.Sprintf("Question %d: what happened next?", i+1)
		took, err := b.run(ctx, id, say(graph, question), &raw)
		var out messages
		if err == nil {
			err = decode(raw, &out)
		}
		if err == nil {
			err = checkTurn(transcript, out.Messages, question)
		}
		if err != nil {
			return 0, fmt.Errorf("turn %d: %w", i+1, err)
		}
		transcript = out.Messages
		return took, nil
	})
	if err != nil {
		return chat{}, nil, err
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, raw); err != nil {
		return chat{}, nil, err
	}
	return chat{id, transcript}, result{
		"thread_id":      id,
		"n":              turns,
		"first20_p50_ms": percentile(samples[:edgeTurns], 50),
		"last20_p50_ms":  percentile(samples[turns-edgeTurns:], 50),
		"total_s":        round(time.Since(start).Seconds()),
		"state_bytes":    compact.Len(),
	}, nil
}

// checkTurn checks that after is before, unchanged, plus one whole chat turn.
func checkTurn(before, after []message, question string) error {
	if len(after) != len(before)+4 {
		return fmt.Errorf("got %d messages, want %d", len(after), len(before)+4)
	}
	if !slices.Equal(before, after[:len(before)]) {
		return fmt.Errorf("earlier messages changed")
	}
	m := after[len(before):]
	if m[0].Type != "human" || m[0].Content != question ||
		m[1].Type != "ai" || m[1].Content != "" ||
		m[2].Type != "tool" || len(m[2].Content) != 1100 ||
		m[3].Type != "ai" || len(m[3].Content) != 800 {
		return fmt.Errorf("unexpected turn %+.40v", m)
	}
	return nil
}

type snapshot struct {
	Values messages `json:"values"`
}

// readChat times read against the conversation's thread, making it if need be.
func (b *bench) readChat(ctx context.Context, read func(ctx context.Context, path string) (reply, error)) (result, error) {
	if b.chat.thread == "" && b.chatError == nil {
		b.chat, _, b.chatError = b.converse(ctx, "chat", b.turns)
	}
	if b.chatError != nil {
		return nil, fmt.Errorf("no conversation to read: %w", b.chatError)
	}
	var size int
	res, err := b.timed(ctx, 1, 100, func(ctx context.Context, _ int) (time.Duration, error) {
		r, err := read(ctx, "/threads/"+b.chat.thread)
		size = r.size
		return r.took, err
	})
	if err == nil {
		res["response_bytes"] = size
	}
	return res, err
}

func (b *bench) stateRead(ctx context.Context) (result, error) {
	return b.readChat(ctx, func(ctx context.Context, path string) (reply, error) {
		var s snapshot
		r, err := b.call(ctx, "GET", path+"/state", nil, &s)
		if err == nil && !slices.Equal(s.Values.Messages, b.chat.transcript) {
			err = fmt.Errorf("state differs from the last run's output")
		}
		return r, err
	})
}

func (b *bench) historyRead(ctx context.Context) (result, error) {
	// Each turn leaves five checkpoints: the input, then one per message.
	missing := [historyLimit]int{0, 1, 2, 3, 4, 4, 5, 6, 7, 8}
	return b.readChat(ctx, func(ctx context.Context, path string) (reply, error) {
		var history []snapshot
		r, err := b.call(ctx, "POST", path+"/history", object{"limit": historyLimit}, &history)
		if err != nil {
			return r, err
		}
		if len(history) != historyLimit {
			return r, fmt.Errorf("got %d checkpoints, want %d", len(history), historyLimit)
		}
		for i, s := range history {
			if want := b.chat.transcript[:len(b.chat.transcript)-missing[i]]; !slices.Equal(s.Values.Messages, want) {
				return r, fmt.Errorf("checkpoint %d is not the first %d messages of the conversation", i, len(want))
			}
		}
		return r, nil
	})
}
