package workers

import (
	"os/exec"
	"sync"

	"github.com/cairn-server/cairn/engines/langgraph/js"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
)

// nodeArgs starts the loader, which asks the compiler for the rest of the worker.
var nodeArgs = sync.OnceValue(func() []string {
	start := "import(" + string(jsonx.Encode(js.LoaderURL())) + ").then((loader) => loader.start())"
	return []string{"-e", start, "cairn-worker"}
})

// attachCompiler gives a Node worker its second socket. Call release once the process has started, or failed to.
func attachCompiler(cmd *exec.Cmd) (compiler *js.Compiler, release func(), err error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	compiler = js.NewCompiler(cmd.Dir)
	panics.Go("compile TypeScript", func() { compiler.Serve(ours) })
	cmd.ExtraFiles = append(cmd.ExtraFiles, theirs)
	return compiler, func() { _ = theirs.Close() }, nil
}
