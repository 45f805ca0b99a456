package auth

import (
	"context"
	"encoding/json"
)

type stateKey struct{}

// WithState gives the authenticate handler what the middleware of http.app has put in request.state.
func WithState(ctx context.Context, state json.RawMessage) context.Context {
	return context.WithValue(ctx, stateKey{}, state)
}

// StateOf returns nil if ctx has none.
func StateOf(ctx context.Context) json.RawMessage {
	state, _ := ctx.Value(stateKey{}).(json.RawMessage)
	return state
}
