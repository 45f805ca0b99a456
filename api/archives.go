package api

import (
	"fmt"
	"log/slog"
	"net/http"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/resources"
)

// download sets its headers with the first bytes, so that until then an error can take its place.
type download struct {
	w      http.ResponseWriter
	thread uuid.UUID
	begun  bool
}

func (d *download) Write(data []byte) (int, error) {
	if !d.begun {
		d.begun = true
		d.w.Header().Set("Content-Type", archive.MediaType)
		d.w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="%s.cairn"`, d.thread))
	}
	// The data is written in pieces, because each write has a timeout.
	sent := 0
	for piece := range slices.Chunk(data, httpx.SmallBody) {
		count, err := d.w.Write(piece)
		if sent += count; err != nil {
			return sent, err
		}
	}
	return sent, nil
}

// @Summary Export a thread as an archive
// @ID exportThread
// @Tags Maintenance
// @Produce application/vnd.cairn.archive
// @Success 200 {string} string "The archive"
// @Failure 501 "The project's own checkpointer does not allow it"
// @Router /threads/{thread_id}/export [get]
func (s *Server) exportThread(w http.ResponseWriter, r *http.Request) error {
	thread, err := s.pathThread(r)
	if err == nil {
		err = httpx.HoldStream(r)
	}
	if err != nil {
		return err
	}
	out := &download{w: w, thread: thread.ID}
	if err = s.options.Archives.Download(r.Context(), out, thread, errorView(r)); err != nil && out.begun {
		// The status has been sent, so only a broken connection can tell the client.
		slog.Warn("an export was cut off", "thread_id", thread.ID, "error", err)
		panic(http.ErrAbortHandler)
	}
	return err
}

type importQuery struct {
	// ThreadID, if given, replaces the id in the archive.
	ThreadID *uuid.UUID `json:"thread_id"`
}

// @Summary Import a thread from an archive
// @ID importThread
// @Tags Maintenance
// @Accept application/vnd.cairn.archive
// @Param body body string true "What an export gave."
// @Param query query importQuery false "query"
// @Success 200 {object} threadResponse "The thread"
// @Failure 409 "The id is taken"
// @Failure 501 "The project's own checkpointer does not allow it"
// @Router /threads/import [post]
func (s *Server) importThread(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[importQuery](r)
	if err == nil {
		err = httpx.HoldStream(r)
	}
	if err != nil {
		return err
	}
	var ttl *resources.TTLRequest
	thread, err := s.options.Archives.ImportThread(r.Context(), callerOf(r), archive.Upload{
		Body: r.Body, As: query.ThreadID,
		CheckJSON: func(part []byte) error {
			// A stored run nests its request a few levels deeper than the client sent it.
			if jsonx.Depth(part) > httpx.MaxDepth+4 {
				return fault.New(fault.Invalid, "archive: a part nests more than %d levels deep", httpx.MaxDepth)
			}
			return httpx.CheckValues(r, part)
		},
		Admit: func(request *resources.NewThread) error {
			_, err := s.access.CreateThread(r.Context(), callerOf(r), request)
			ttl = request.TTL
			return err
		},
	})
	if err == nil {
		err = s.setNewThreadTTL(r, thread, ttl)
	}
	if err != nil {
		return err
	}
	return s.replyThread(w, r, thread)
}
