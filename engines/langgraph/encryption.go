package langgraph

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/keyring"
)

const (
	opEncryption workers.Op = "encryption"
	// encryptionTimeout bounds a handler, whose caller may hold a connection and a lock.
	encryptionTimeout = 20 * time.Second
)

// EncryptionHandlers is the project's Encryption object, in a pool that has loaded it. It implements keyring.Handlers.
type EncryptionHandlers struct{ Workers *workers.Pool }

// Has implements keyring.Handlers.
func (h EncryptionHandlers) Has(handler keyring.Handler) bool {
	return slices.Contains(h.Workers.LoadedFor("").Handlers, string(handler))
}

// Call implements keyring.Handlers. An exception's text goes only to the log, since it may quote a key or the data.
func (h EncryptionHandlers) Call(ctx context.Context, call keyring.Call) (result keyring.Result, err error) {
	bounded, cancel := context.WithTimeout(ctx, encryptionTimeout)
	defer cancel()
	request := workers.Call{Op: opEncryption, Args: struct {
		keyring.Call
		Data []byte `json:"data"`
	}{call, call.Data}}
	reply, err := h.Workers.Do(bounded, request)
	if _, crashed := errors.AsType[*engines.Crash](err); crashed {
		reply, err = h.Workers.Do(bounded, request)
	}
	var mistake string
	switch raised, ok := errors.AsType[*engines.Exception](err); {
	case ctx.Err() != nil:
		return result, ctx.Err()
	case err != nil && bounded.Err() != nil:
		return result, keyring.HandlerFailed(call.Handler, "did not answer within %v", encryptionTimeout)
	case ok:
		slog.Error("an encryption handler raised "+raised.Class, "handler", call.Handler, "traceback", raised.Traceback)
		return result, keyring.HandlerFailed(call.Handler, "raised %s; the server's log has the traceback", raised.Class)
	case err != nil:
		return result, keyring.HandlerFailed(call.Handler, "could not be called: %v", err)
	case len(reply.Blobs) == 0:
		_ = json.Unmarshal(reply.Args, &mistake)
		return result, keyring.HandlerFailed(call.Handler, "%s", mistake)
	case len(reply.Blobs) > 1:
		result.Replacement = reply.Blobs[1]
	}
	result.Data = reply.Blobs[0]
	return result, nil
}
