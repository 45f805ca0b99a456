package httpx

import (
	"context"
	"net/http"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/fault"
)

// The headers of an SDK client that the project's code made without a URL.
const (
	LoopbackHeader  = "X-Cairn-Loopback"
	ActingForHeader = "X-Cairn-Acting-For"
)

// Visit is what is known about the sender of a request.
type Visit struct {
	Caller auth.Caller
	// Local says that the server has no auth and only this machine reaches it.
	Local bool
	// Guard and Credentials are kept for a stream, which presents them again. Guard is nil if none was asked.
	Guard       auth.Guard
	Credentials auth.Request
}

type visitKey struct{}

// WithVisit returns the request as that of the visit's caller, also for the graphs that it calls.
func WithVisit(r *http.Request, visit Visit) *http.Request {
	return r.WithContext(context.WithValue(auth.WithActor(r.Context(), visit.Caller.Actor), visitKey{}, visit))
}

// WithCaller returns the request with a caller who has been given filters.
func WithCaller(r *http.Request, caller auth.Caller) *http.Request {
	visit := VisitOf(r.Context())
	visit.Caller = caller
	return WithVisit(r, visit)
}

// VisitOf is the zero Visit until the request has been identified.
func VisitOf(ctx context.Context) Visit {
	visit, _ := ctx.Value(visitKey{}).(Visit)
	return visit
}

// Caller is whom a request acts for. On a public route it is the zero Caller, who sees nothing.
func Caller(ctx context.Context) auth.Caller { return VisitOf(ctx).Caller }

// Credentials lets a stream present its request's credentials again.
func Credentials(ctx context.Context) access.Credentials {
	visit := VisitOf(ctx)
	if visit.Guard == nil {
		return nil
	}
	request := visit.Credentials
	request.Request = request.Clone(ctx) // It is read by another goroutine.
	return func(ctx context.Context) (auth.Caller, error) { return visit.Guard.Authenticate(ctx, request) }
}

// ErrorView shows every exception's text to admins, and to the one user of a local server.
// The project's own code gets what its user would, since it may pass the text on.
func ErrorView(ctx context.Context) errortext.View {
	visit := VisitOf(ctx)
	return errortext.View{Full: visit.Caller.Actor.IsAdmin() || visit.Local}
}

// ForClient filters the text of a fault that quotes an exception.
func ForClient(ctx context.Context, err error) error {
	kind, detail := fault.Of(err)
	if shown := ErrorView(ctx).Detail(err, detail); shown != detail {
		return fault.New(kind, "%s", shown)
	}
	return err
}
