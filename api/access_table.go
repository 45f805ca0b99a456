package api

import (
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/resources"
)

// agentServerAccess has the events that the Agent Server's own routes raise. Other routes say theirs where they are added.
var agentServerAccess = map[string]access{
	"GET /":     forAnyone,
	"GET /ok":   forAnyone,
	"HEAD /ok":  forAnyone,
	"GET /info": forAnyone,

	"POST /assistants":                                     {admit: admitNewAssistant},
	"POST /assistants/search":                              needsBody[resources.AssistantSearch](auth.AssistantsSearch),
	"POST /assistants/count":                               needsBody[resources.AssistantFilter](auth.AssistantsSearch),
	"GET /assistants/{assistant_id}":                       needs(auth.AssistantsRead),
	"PATCH /assistants/{assistant_id}":                     {admit: admitAssistantPatch},
	"DELETE /assistants/{assistant_id}":                    {admit: admitAssistantDeletion},
	"GET /assistants/{assistant_id}/graph":                 needs(auth.AssistantsRead),
	"GET /assistants/{assistant_id}/schemas":               needs(auth.AssistantsRead),
	"GET /assistants/{assistant_id}/subgraphs":             needs(auth.AssistantsRead),
	"GET /assistants/{assistant_id}/subgraphs/{namespace}": needs(auth.AssistantsRead),
	"POST /assistants/{assistant_id}/versions":             needs(auth.AssistantsRead),
	"POST /assistants/{assistant_id}/latest":               {admit: admitLatestVersion},

	"POST /threads":                    forUsers,
	"POST /threads/search":             needsBody[resources.ThreadSearch](auth.ThreadsSearch),
	"POST /threads/count":              needsBody[resources.ThreadFilter](auth.ThreadsSearch),
	"POST /threads/prune":              {admit: admitPrune},
	"GET /threads/{thread_id}":         needs(auth.ThreadsRead),
	"PATCH /threads/{thread_id}":       {admit: admitThreadPatch},
	"DELETE /threads/{thread_id}":      needs(auth.ThreadsDelete),
	"POST /threads/{thread_id}/copy":   {admit: admitCopy},
	"GET /threads/{thread_id}/storage": needs(auth.ThreadsRead),
	"GET /threads/{thread_id}/stream":  needs(auth.ThreadsRead),

	"GET /threads/{thread_id}/state":                 needs(auth.ThreadsRead),
	"GET /threads/{thread_id}/state/{checkpoint_id}": needs(auth.ThreadsRead),
	"POST /threads/{thread_id}/state/checkpoint":     needs(auth.ThreadsRead),
	"POST /threads/{thread_id}/state":                needs(auth.ThreadsUpdate),
	"PATCH /threads/{thread_id}/state":               {admit: admitThreadPatch},
	"GET /threads/{thread_id}/history":               needs(auth.ThreadsRead),
	"POST /threads/{thread_id}/history":              needs(auth.ThreadsRead),

	"POST /runs":                                     forUsers,
	"POST /runs/stream":                              forUsers,
	"POST /runs/wait":                                forUsers,
	"POST /runs/batch":                               forUsers,
	"POST /runs/cancel":                              {admit: admitCancel},
	"GET /runs/{run_id}/stream":                      {admit: admitJoin},
	"POST /threads/{thread_id}/runs":                 forUsers,
	"POST /threads/{thread_id}/runs/stream":          forUsers,
	"POST /threads/{thread_id}/runs/wait":            forUsers,
	"GET /threads/{thread_id}/runs":                  {admit: admitRunList},
	"GET /threads/{thread_id}/runs/{run_id}":         needs(auth.ThreadsRead),
	"DELETE /threads/{thread_id}/runs/{run_id}":      needs(auth.ThreadsDelete),
	"GET /threads/{thread_id}/runs/{run_id}/join":    {admit: admitJoin},
	"GET /threads/{thread_id}/runs/{run_id}/stream":  {admit: admitJoin},
	"POST /threads/{thread_id}/runs/{run_id}/cancel": {admit: admitCancel},

	"POST /runs/crons":                     {admit: admitNewCron},
	"POST /threads/{thread_id}/runs/crons": {admit: admitNewCron},
	"POST /runs/crons/search":              needsBody[crons.Search](auth.CronsSearch),
	"POST /runs/crons/count":               needsBody[crons.Filter](auth.CronsSearch),
	"GET /runs/crons/{cron_id}":            needs(auth.CronsRead),
	"PATCH /runs/crons/{cron_id}":          {admit: admitCronPatch},
	"DELETE /runs/crons/{cron_id}":         needs(auth.CronsDelete),

	"PUT /store/items":         forUsers,
	"GET /store/items":         forUsers,
	"DELETE /store/items":      forUsers,
	"POST /store/items/search": forUsers,
	"POST /store/namespaces":   forUsers,
}
