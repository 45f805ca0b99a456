package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// healthCommand is a container's health check, in an image without curl.
type healthCommand struct {
	addressFlags
}

func (c *healthCommand) Run(signals signals) error {
	ctx, cancel := context.WithTimeout(signals.stop, 5*time.Second)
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
