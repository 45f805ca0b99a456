// Command measure times an Agent Server that is serving the yardstick graphs.
// It checks every response and prints one JSON line per workload.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// result holds the figures of one workload.
type result map[string]any

type workload struct {
	name string
	run  func(*bench, context.Context) (result, error)
}

// workloads is in the order that "all" runs them.
var workloads = []workload{
	{"graphs", (*bench).graphs},
	{"run-latency", (*bench).runLatency},
	{"steps", (*bench).steps},
	{"stream", (*bench).stream},
	{"run-throughput", (*bench).runThroughput},
	{"store-put", (*bench).storePut},
	{"store-get", (*bench).storeGet},
	{"thread-search", (*bench).threadSearch},
	{"thread-get", (*bench).threadGet},
	{"thread-create", (*bench).threadCreate},
	{"conversation", (*bench).conversation},
	{"state-read", (*bench).stateRead},
	{"history-read", (*bench).historyRead},
	{"agent", (*bench).agent},
}

func main() {
	via := flag.String("via", "wait", `endpoint that runs graphs: "wait" or "stream"`)
	duration := flag.Duration("duration", 10*time.Second, "a timed loop starts no new request after this long")
	timeout := flag.Duration("timeout", 10*time.Minute, "a workload fails after this long, set-up included")
	turns := flag.Int("turns", 200, "length of the conversation, at least 20")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: measure [flags] BASE_URL WORKLOAD...\n\nflags:")
		flag.PrintDefaults()
		fmt.Fprint(os.Stderr, "\nworkloads: all")
		for _, w := range workloads {
			fmt.Fprint(os.Stderr, " ", w.name)
		}
		fmt.Fprintln(os.Stderr)
	}
	flag.Parse()
	if flag.NArg() < 2 || (*via != "wait" && *via != "stream") || *duration <= 0 || *timeout <= 0 || *turns < edgeTurns {
		flag.Usage()
		os.Exit(2)
	}
	c, err := newClient(flag.Arg(0), *via)
	exitOnUsageError(err)
	chosen, err := choose(flag.Args()[1:])
	exitOnUsageError(err)

	b := &bench{client: c, duration: *duration, turns: *turns, tag: strings.ToLower(rand.Text())}
	status := 0
	for _, w := range chosen {
		ctx, cancel := context.WithTimeout(context.Background(), *timeout)
		res, err := w.run(b, ctx)
		cancel()
		if err != nil {
			res, status = result{"error": err.Error()}, 1
		}
		res["workload"], res["via"], res["ok"] = w.name, *via, err == nil
		if err := json.NewEncoder(os.Stdout).Encode(res); err != nil {
			fmt.Fprintln(os.Stderr, "measure:", err)
			status = 1
		}
	}
	os.Exit(status)
}

func choose(names []string) ([]workload, error) {
	var chosen []workload
	for _, name := range names {
		if name == "all" {
			chosen = append(chosen, workloads...)
			continue
		}
		i := slices.IndexFunc(workloads, func(w workload) bool { return w.name == name })
		if i < 0 {
			return nil, fmt.Errorf("unknown workload %q", name)
		}
		chosen = append(chosen, workloads[i])
	}
	return chosen, nil
}

func exitOnUsageError(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "measure:", err)
		os.Exit(2)
	}
}
