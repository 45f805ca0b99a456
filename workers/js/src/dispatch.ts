// Starts, cancels and answers the server's calls.

import * as describing from "./describing.ts";
import { describeError, plain } from "./encoding.ts";
import { Call, type Json, type Link, type Message, type Request } from "./link.ts";
import { tracebackOf } from "./logging.ts";
import * as memory from "./memory.ts";
import type { Project } from "./project.ts";
import { run } from "./running.ts";
import { type Scope, scope } from "./scope.ts";
import * as state from "./state.ts";
import { trackNodes, waitForNodes } from "./tracking.ts";

const HANDLERS: Record<string, (project: Project, call: Call, args: never) => Promise<Message>> = {
  run,
  read_state: state.read,
  read_history: state.history,
  update_state: state.update,
  draw: describing.draw,
  schemas: describing.schemas,
  subgraphs: describing.subgraphs,
  embed: memory.embed,
  store: memory.useCustomStore,
};

export class Dispatcher {
  readonly #cancels = new Map<number, AbortController>();

  constructor(
    private readonly link: Link,
    private readonly project: Project,
  ) {
    trackNodes();
  }

  start(request: Request): void {
    const cancel = new AbortController();
    this.#cancels.set(request.id, cancel);
    const { log_ids: logIds, acting_for: actingFor } = request.args;
    const within = { logIds, actingFor, working: new Set() } as Scope;
    void scope.run(within, () => this.#answer(request, cancel.signal)).finally(() => this.#cancels.delete(request.id));
  }

  cancel(id: number): void {
    this.#cancels.get(id)?.abort();
  }

  async #answer({ id, op, args }: Request, signal: AbortSignal): Promise<void> {
    const call = new Call(this.link, id, signal);
    call.tell("started");
    try {
      const handler = HANDLERS[op];
      if (handler === undefined) throw new Error(`a JavaScript worker has no operation ${op}`);
      const reply = await handler(this.project, call, args as never);
      this.link.send({ re: id, args: reply.args }, reply.blobs);
    } catch (error) {
      if (signal.aborted) await waitForNodes();
      this.link.send({ re: id, error: { ...(plain(describeError(error)) as Json), traceback: tracebackOf(error) } });
    }
  }
}
