package events

import "context"

// Ping reports whether the log answers now.
func (h *Hub) Ping(ctx context.Context) error {
	_, err := h.log.attempts(ctx, 0, 0)
	return err
}
