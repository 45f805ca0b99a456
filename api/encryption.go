package api

import (
	"encoding/base64"
	"net/http"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
)

const encryptionHeader = "X-Encryption-Context"

// withEncryption gives the caller the request's encryption context, and has the request's auth filters guard what it writes.
func (s *Server) withEncryption(r *http.Request) (_ *http.Request, err error) {
	keys, caller := s.options.Keys, callerOf(r)
	if keys.EncryptsDocuments() {
		r = r.WithContext(keyring.WatchFilters(r.Context()))
	}
	if !keys.HasHandlers() {
		return r, nil
	}
	actor := &caller.Actor
	if header := r.Header.Get(encryptionHeader); header != "" {
		raw, err := base64.StdEncoding.DecodeString(header)
		if err == nil {
			actor.Encryption, err = keyring.ParseContext(raw)
		}
		if err != nil {
			return r, fault.New(fault.Invalid, "%s: must be the base64 of a JSON object: %v", encryptionHeader, err)
		}
	}
	// The project's own code has the context of the request or the run that it works for.
	if !isLoopback(r) {
		user := actor.User
		if user == nil {
			user = jsonx.Merge(auth.Named("").User, jsonx.Object{"is_authenticated": jsonx.Encode(false)})
		}
		actor.Encryption, err = keys.Derive(r.Context(), user.JSON(), actor.Encryption)
	}
	return httpx.WithCaller(r, caller), err
}
