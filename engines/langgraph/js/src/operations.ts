// What the server can ask of a worker that runs graphs.

import { checkThread } from "./checking.ts";
import { checkRequest } from "./checking_requests.ts";
import * as describing from "./describing.ts";
import type { Handler } from "./dispatch.ts";
import * as history from "./history.ts";
import * as memory from "./memory.ts";
import type { Project } from "./project.ts";
import { run } from "./running.ts";
import * as state from "./state.ts";

export function operationsOn(project: Project): Record<string, Handler> {
  return {
    run: run.bind(null, project),
    read_state: state.read.bind(null, project),
    read_history: history.read.bind(null, project),
    update_state: state.update.bind(null, project),
    check_thread: checkThread.bind(null, project),
    check_request: checkRequest.bind(null, project),
    draw: describing.draw.bind(null, project),
    schemas: describing.schemas.bind(null, project),
    subgraphs: describing.subgraphs.bind(null, project),
    embed: memory.embed.bind(null, project),
    store: memory.useCustomStore.bind(null, project),
  };
}
