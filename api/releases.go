package api

import (
	"net/http"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/execution/releases"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// @Summary List the releases, and where new work goes
// @Description With auth, for admins only.
// @ID listReleases
// @Tags Releases
// @Success 200 {object} releases.Overview "The releases"
// @Router /releases [get]
func (s *Server) listReleases(w http.ResponseWriter, r *http.Request) error {
	overview, err := s.options.Releases.Overview(r.Context())
	return httpx.Reply(w, jsonx.Encode(overview), err)
}

// @Summary Send all new work to a release
// @Description Threads that wait stay with their own release. With auth, for admins only.
// @ID useRelease
// @Tags Releases
// @Param body body releases.UseRequest true "body"
// @x-example {"release": "v2"}
// @Success 200 {object} releases.Choice "The choice that is now in force"
// @Failure 404 "No replica of the release takes runs"
// @Router /releases/use [post]
func (s *Server) useRelease(w http.ResponseWriter, r *http.Request) error {
	request, err := httpx.Body[releases.UseRequest](r)
	if err != nil {
		return err
	}
	choice, err := s.options.Releases.Use(r.Context(), callerOf(r).Identity, request)
	return httpx.Reply(w, jsonx.Encode(choice), err)
}

// @Summary Send the new work of a share of the threads to a release
// @Description The other threads stay with the chosen release, or else go to the newest other one. With auth, for admins only.
// @ID rampRelease
// @Tags Releases
// @Param body body releases.RampRequest true "body"
// @x-example {"release": "v2", "percent": 10, "max_failure_rate": 0.05}
// @Success 200 {object} releases.Choice "The choice that is now in force"
// @Failure 404 "No replica of the release takes runs"
// @Failure 409 "It is the chosen release, or no other takes runs"
// @Router /releases/ramp [post]
func (s *Server) rampRelease(w http.ResponseWriter, r *http.Request) error {
	request, err := httpx.Body[releases.RampRequest](r)
	if err != nil {
		return err
	}
	choice, err := s.options.Releases.Ramp(r.Context(), callerOf(r).Identity, request)
	return httpx.Reply(w, jsonx.Encode(choice), err)
}

// @Summary Withdraw the choice of a release
// @Description The releases then share new work, as in a rolling deploy. With auth, for admins only.
// @ID resetRelease
// @Tags Releases
// @Success 200 {object} releases.Choice "The record of it"
// @Router /releases/reset [post]
func (s *Server) resetRelease(w http.ResponseWriter, r *http.Request) error {
	choice, err := s.options.Releases.Reset(r.Context(), callerOf(r).Identity)
	return httpx.Reply(w, jsonx.Encode(choice), err)
}
