package api

import (
	"errors"
	"net/http"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Identity is who the server takes a caller for.
type Identity struct {
	// Auth is none, builtin or custom.
	Auth          string  `json:"auth" enums:"none,builtin,custom"`
	Authenticated bool    `json:"authenticated"`
	Identity      *string `json:"identity"`
	Admin         bool    `json:"admin"`
	// Detail says why the caller is not authenticated.
	Detail string `json:"detail,omitempty"`
}

// whoami answers strangers too, so that a page can tell whether to ask for a token.
//
// @Summary Tell who the credentials belong to
// @Description Missing or bad credentials get 200 too.
// @ID whoami
// @Tags System
// @Success 200 {object} Identity "The caller"
// @x-public true
// @Router /whoami [get]
func (s *Server) whoami(w http.ResponseWriter, r *http.Request) error {
	who := Identity{Auth: "none"}
	if s.options.Guard != nil {
		who.Auth = s.options.Guard.Kind()
	}
	r, err := s.identify(r)
	caller := callerOf(r)
	if refusal, ok := errors.AsType[*auth.Refusal](err); ok && refusal.Status < http.StatusInternalServerError {
		who.Detail, err = refusal.Detail, nil
	} else if who.Authenticated, who.Admin = true, caller.IsAdmin(); caller.Identity != "" {
		who.Identity = &caller.Identity
	}
	w.Header().Set("Cache-Control", "no-store")
	return reply(w, jsonx.Encode(who), err)
}
