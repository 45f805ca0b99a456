// Command api is the bare server. It serves the project in the working directory, and takes its
// settings from the environment. The command with flags and tools is cmd/cairn.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/cairn-server/cairn"
	"github.com/cairn-server/cairn/internal/process"
)

func main() {
	if err := serve(); err != nil {
		fmt.Fprintln(os.Stderr, "cairn:", err)
		os.Exit(1)
	}
}

func serve() error {
	if len(os.Args) > 1 {
		return errors.New("cmd/api is the bare server and takes no arguments; build ./cmd/cairn for the commands and their flags")
	}
	host := cmp.Or(os.Getenv("LANGGRAPH_SERVER_HOST"), "127.0.0.1")
	port := cmp.Or(os.Getenv("LANGGRAPH_SERVER_PORT"), os.Getenv("PORT"), "8123")
	signals := process.WatchSignals()
	app, err := cairn.New(signals.Stop, cairn.Config{Addr: net.JoinHostPort(host, port), Role: cairn.Role(os.Getenv("CAIRN_ROLE")), Standalone: true})
	if err != nil {
		return err
	}
	defer app.Stop(signals.Hurry)
	if err := app.Start(signals.Stop); err != nil {
		return err
	}
	return app.Wait(signals.Stop)
}
