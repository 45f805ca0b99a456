package runner

import (
	"context"

	"github.com/cairn-server/cairn/resources"
)

// HasNamespace reports whether a subgraph has left a checkpoint under that name.
func (r *Runner) HasNamespace(ctx context.Context, thread resources.Thread, namespace string) (bool, error) {
	head, err := r.options.Saver.Reader(thread.Key).Get(ctx, namespace, "")
	return head != nil, err
}
