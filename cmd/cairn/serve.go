package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/cairn-server/cairn"
	"github.com/cairn-server/cairn/cmd/internal/doctor"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/process"
)

type serveCommand struct {
	serverFlags
	Role string `help:"What this replica does: all, api (requests only) or worker (runs only)." enum:"all,api,worker" default:"all" env:"CAIRN_ROLE"`
}

func (c *serveCommand) Run(signals process.Signals) error {
	config := c.config()
	config.Role = cairn.Role(c.Role)
	return serve(signals, config, func(string) {})
}

type devCommand struct {
	serverFlags
	NoReload bool `help:"Do not reload on edit."`
	// These flags of langgraph dev ask for what Cairn does anyway.
	NoBrowser     bool `hidden:""`
	AllowBlocking bool `hidden:""`
}

func (c *devCommand) Run(signals process.Signals) error {
	p, err := project.Load(c.Config, c.DataDir)
	if err != nil {
		return err
	}
	config := c.config()
	config.Dev, config.Reload = true, !c.NoReload
	return serve(signals, config, func(url string) { greet(url+p.Routes.MountPrefix, p) })
}

// serve runs a server until it is signalled to stop. It calls ready once requests are taken.
func serve(signals process.Signals, config cairn.Config, ready func(url string)) error {
	app, err := cairn.New(signals.Stop, config)
	if err != nil {
		return err
	}
	defer app.Stop(signals.Hurry)
	if err := app.Start(signals.Stop); err != nil {
		return err
	}
	ready(app.URL())
	return app.Wait(signals.Stop)
}

func greet(url string, p *project.Project) {
	ids := make([]string, len(p.Graphs))
	for i, graph := range p.Graphs {
		ids[i] = graph.ID
	}
	data := "a private PostgreSQL in " + p.DataDir
	if p.Settings.DatabaseURI != "" {
		data = "the PostgreSQL that the environment names"
	}
	request := fmt.Sprintf(`{"assistant_id": %s, "input": {"messages": [{"role": "user", "content": "Hello"}]}}`, jsonx.Encode(ids[0]))
	credentials := ""
	if p.HasAuth() {
		credentials = ` -H "Authorization: Bearer $TOKEN"`
	}
	fmt.Printf(`
Cairn is serving %s

  API      %s
  Console  %[2]s/console
  Docs     %[2]s/docs
  Studio   https://smith.langchain.com/studio/?baseUrl=%[2]s
  Data     %s

Try it:

  curl -s %[2]s/runs/wait -H 'Content-Type: application/json'%[5]s \
    -d '%[4]s'

`, strings.Join(ids, ", "), url, data, strings.ReplaceAll(request, "'", `'\''`), credentials)
}

type doctorCommand struct {
	serverFlags
}

func (c *doctorCommand) Run(signals process.Signals) error {
	return doctor.Run(signals.Stop, doctor.Options{
		Config: c.Config, DataDir: c.DataDir, Address: c.address(), Runtimes: c.runtimes(), Version: cairn.Version(),
	})
}

// healthCommand is a container's health check, in an image without curl.
type healthCommand struct {
	addressFlags
}

func (c *healthCommand) Run(signals process.Signals) error {
	ctx, cancel := context.WithTimeout(signals.Stop, 5*time.Second)
	defer cancel()
	if c.Host == "" || net.ParseIP(c.Host).IsUnspecified() {
		c.Host = "127.0.0.1"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.address()+"/ready", nil)
	if err != nil {
		return err
	}
	// Unlike the default transport, this one knows no proxy.
	response, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<16))
	fmt.Println(string(body))
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server is not ready: %s", response.Status)
	}
	return err
}
