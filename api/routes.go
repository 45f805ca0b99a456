package api

import (
	"github.com/cairn-server/cairn/api/mcp"
	"github.com/cairn-server/cairn/api/threadprotocol"
	"github.com/cairn-server/cairn/auth"
)

// route is the one declaration of an endpoint.
type route struct {
	method, pattern string
	handler         handler
	access          requirement
	// switches has the settings that remove the route. The project's own code can still use it.
	switches switches
}

// switches is a set of the http.disable_* settings.
type switches int

const (
	disableAssistants switches = 1 << iota
	disableThreads
	disableRuns
	disableStore
	disableMCP
	disableUI
	disableMeta
	disableEventStreaming

	alwaysOn switches = 0
)

// switchesOf takes the names in config.Routes.Disabled.
func switchesOf(names []string) (set switches) {
	byName := map[string]switches{
		"assistants": disableAssistants, "threads": disableThreads, "runs": disableRuns, "store": disableStore, "mcp": disableMCP, "ui": disableUI, "meta": disableMeta,
		"event_streaming": disableEventStreaming,
	}
	for _, name := range names {
		set |= byName[name]
	}
	return set
}

// isOff reports whether the project has set any of the switches.
func (s *Server) isOff(set switches) bool { return s.disabled&set != 0 }

// healthRoutes are all that a replica serves if it only executes runs.
func (s *Server) healthRoutes() []route {
	return []route{
		{"GET", "/", s.health, forAnyone, alwaysOn},
		{"GET", "/ok", s.health, forAnyone, alwaysOn},
		{"HEAD", "/ok", s.health, forAnyone, alwaysOn},
		{"GET", "/ready", s.ready, forAnyone, alwaysOn},
		{"GET", "/metrics", s.scrape, forAdmins, disableMeta},
		{"GET", "/info", s.info, forAnyone, disableMeta},
	}
}

// apiRoutes are all the others.
func (s *Server) apiRoutes() []route {
	threads := &threadprotocol.Handler{
		Service: protocolService{s}, Identify: s.identify, Closing: s.closing.Load, Heartbeat: s.options.Heartbeat, MaxMessageBytes: s.options.MaxBodyBytes,
	}
	tools := &mcp.Handler{Service: mcpService{s}, CheckOrigin: s.checkMCPOrigin, Version: s.options.Version, Heartbeat: s.options.Heartbeat}
	return []route{
		// A browser that opens the console or /docs has no credentials yet, and their files hold no data.
		{"GET", "/whoami", s.whoami, forAnyone, alwaysOn},
		{"GET", "/console", s.getConsole, forAnyone, alwaysOn},
		{"GET", "/console/*", s.getConsole, forAnyone, alwaysOn},
		{"GET", "/openapi.json", s.getDocument(), forAnyone, disableMeta},
		{"GET", "/docs", s.getViewer, forAnyone, disableMeta},
		{"GET", "/docs/{file}", s.getViewer, forAnyone, disableMeta},
		{"GET", "/stats", s.getStats, byRequest, disableMeta},
		{"GET", "/stats/storage", s.getStorageStats, byRequest, disableMeta},

		{"GET", "/releases", s.listReleases, forAdmins, disableMeta},
		{"POST", "/releases/use", s.useRelease, forAdmins, disableMeta},
		{"POST", "/releases/ramp", s.rampRelease, forAdmins, disableMeta},
		{"POST", "/releases/reset", s.resetRelease, forAdmins, disableMeta},

		{"POST", "/assistants", s.createAssistant, byRequest, disableAssistants},
		{"POST", "/assistants/search", s.searchAssistants, byRequest, disableAssistants},
		{"POST", "/assistants/count", s.countAssistants, byRequest, disableAssistants},
		{"GET", "/assistants/{assistant_id}", s.getAssistant, readsAssistant, disableAssistants},
		{"PATCH", "/assistants/{assistant_id}", s.patchAssistant, byRequest, disableAssistants},
		{"DELETE", "/assistants/{assistant_id}", s.deleteAssistant, byRequest, disableAssistants},
		{"GET", "/assistants/{assistant_id}/graph", s.drawGraph, readsAssistant, disableAssistants},
		{"GET", "/assistants/{assistant_id}/schemas", s.getSchemas, readsAssistant, disableAssistants},
		{"GET", "/assistants/{assistant_id}/subgraphs", s.getSubgraphs, readsAssistant, disableAssistants},
		{"GET", "/assistants/{assistant_id}/subgraphs/{namespace}", s.getSubgraphs, readsAssistant, disableAssistants},
		{"POST", "/assistants/{assistant_id}/versions", s.listVersions, readsAssistant, disableAssistants},
		{"POST", "/assistants/{assistant_id}/latest", s.setLatestVersion, byRequest, disableAssistants},

		{"POST", "/threads", s.createThread, byRequest, disableThreads},
		{"POST", "/threads/search", s.searchThreads, byRequest, disableThreads},
		{"POST", "/threads/count", s.countThreads, byRequest, disableThreads},
		{"POST", "/threads/prune", s.pruneThreads, byRequest, disableThreads},
		{"POST", "/threads/import", s.importThread, byRequest, disableThreads},
		{"GET", "/threads/{thread_id}", s.getThread, needs(auth.ThreadsRead), disableThreads},
		{"PATCH", "/threads/{thread_id}", s.patchThread, byRequest, disableThreads},
		{"DELETE", "/threads/{thread_id}", s.deleteThread, needs(auth.ThreadsDelete), disableThreads},
		{"POST", "/threads/{thread_id}/copy", s.copyThread, byRequest, disableThreads},
		{"GET", "/threads/{thread_id}/export", s.exportThread, needs(auth.ThreadsRead), disableThreads},
		{"GET", "/threads/{thread_id}/storage", s.threadStorage, needs(auth.ThreadsRead), disableThreads},
		{"GET", "/threads/{thread_id}/stream", s.streamThread, needs(auth.ThreadsRead), disableThreads},
		{"GET", "/threads/{thread_id}/timeline", s.getTimeline, needs(auth.ThreadsRead), disableThreads},
		{"POST", "/threads/{thread_id}/verify", s.verifyThread, needs(auth.ThreadsRead), disableThreads},
		{"POST", "/threads/{thread_id}/restore", s.restoreThread, needs(auth.ThreadsUpdate), disableThreads},

		{"GET", "/threads/{thread_id}/state", s.getState, needs(auth.ThreadsRead), disableThreads},
		{"GET", "/threads/{thread_id}/state/{checkpoint_id}", s.getState, needs(auth.ThreadsRead), disableThreads},
		{"POST", "/threads/{thread_id}/state/checkpoint", s.getStateAtCheckpoint, needs(auth.ThreadsRead), disableThreads},
		{"POST", "/threads/{thread_id}/state", s.updateState, needs(auth.ThreadsUpdate), disableThreads},
		{"PATCH", "/threads/{thread_id}/state", s.patchState, byRequest, disableThreads},
		{"GET", "/threads/{thread_id}/history", s.getHistory, needs(auth.ThreadsRead), disableThreads},
		{"POST", "/threads/{thread_id}/history", s.searchHistory, needs(auth.ThreadsRead), disableThreads},
		{"GET", "/threads/{thread_id}/checkpoints", s.listCheckpoints, needs(auth.ThreadsRead), disableThreads},
		{"POST", "/threads/{thread_id}/checkpoints", s.putCheckpoint, needs(auth.ThreadsUpdate), disableThreads},
		{"GET", "/threads/{thread_id}/checkpoints/{checkpoint_id}", s.getCheckpoint, needs(auth.ThreadsRead), disableThreads},
		{"PUT", "/threads/{thread_id}/checkpoints/{checkpoint_id}", s.putCheckpoint, needs(auth.ThreadsUpdate), disableThreads},

		{"POST", "/threads/{thread_id}/commands", threads.PostCommand, byRequest, disableThreads | disableRuns | disableEventStreaming},
		{"POST", "/threads/{thread_id}/stream/events", threads.StreamEvents, needs(auth.ThreadsRead), disableThreads | disableEventStreaming},
		{"GET", "/threads/{thread_id}/stream/events", threads.OpenSocket, byRequest, disableThreads | disableEventStreaming},

		{"POST", "/runs", s.createRun, byRequest, disableRuns},
		{"POST", "/runs/stream", s.createAndStream, byRequest, disableRuns},
		{"POST", "/runs/wait", s.createAndWait, byRequest, disableRuns},
		{"POST", "/runs/batch", s.createBatch, byRequest, disableRuns},
		{"POST", "/runs/cancel", s.cancelMany, byRequest, disableRuns},
		{"POST", "/runs/retry", s.retryRuns, byRequest, disableRuns},
		{"POST", "/runs/search", s.searchRuns, byRequest, disableRuns},
		{"GET", "/runs/{run_id}/stream", s.joinStream, byRequest, disableRuns},
		{"POST", "/threads/{thread_id}/runs", s.createRun, byRequest, disableRuns},
		{"POST", "/threads/{thread_id}/runs/stream", s.createAndStream, byRequest, disableRuns},
		{"POST", "/threads/{thread_id}/runs/wait", s.createAndWait, byRequest, disableRuns},
		{"GET", "/threads/{thread_id}/runs", s.listRuns, byRequest, disableRuns},
		{"GET", "/threads/{thread_id}/runs/{run_id}", s.getRun, needs(auth.ThreadsRead), disableRuns},
		{"DELETE", "/threads/{thread_id}/runs/{run_id}", s.deleteRun, needs(auth.ThreadsDelete), disableRuns},
		{"GET", "/threads/{thread_id}/runs/{run_id}/join", s.join, byRequest, disableRuns},
		{"GET", "/threads/{thread_id}/runs/{run_id}/stream", s.joinStream, byRequest, disableRuns},
		{"POST", "/threads/{thread_id}/runs/{run_id}/cancel", s.cancelRun, byRequest, disableRuns},

		{"POST", "/runs/crons", s.createCron, byRequest, disableRuns},
		{"POST", "/threads/{thread_id}/runs/crons", s.createCron, byRequest, disableRuns},
		{"POST", "/runs/crons/search", s.searchCrons, byRequest, disableRuns},
		{"POST", "/runs/crons/count", s.countCrons, byRequest, disableRuns},
		{"POST", "/runs/crons/preview", s.previewSchedule, forUsers, disableRuns},
		{"GET", "/runs/crons/{cron_id}", s.getCron, needs(auth.CronsRead), disableRuns},
		{"PATCH", "/runs/crons/{cron_id}", s.patchCron, byRequest, disableRuns},
		{"DELETE", "/runs/crons/{cron_id}", s.deleteCron, needs(auth.CronsDelete), disableRuns},

		{"PUT", "/store/items", s.putItem, byRequest, disableStore},
		{"GET", "/store/items", s.getItem, byRequest, disableStore},
		{"DELETE", "/store/items", s.deleteItem, byRequest, disableStore},
		{"POST", "/store/items/search", s.searchItems, byRequest, disableStore},
		{"POST", "/store/namespaces", s.listNamespaces, byRequest, disableStore},

		{"POST", "/ui/{namespace}", s.getUIComponent, forUsers, disableUI},
		// A browser sends no token for a script tag.
		{"GET", "/ui/{namespace}/{file}", s.getUIFile, forAnyone, disableUI},

		{"POST", "/mcp", tools.Serve, byRequest, disableMCP},
		{"POST", "/mcp/", tools.Serve, byRequest, disableMCP},
	}
}
