// Starts, cancels and answers the server's calls.

import { describeError, plain } from "./encoding.ts";
import { Call, type Json, type Link, type Message, type Request } from "./link.ts";
import { finishOutput, tracebackOf } from "./logging.ts";
import type { Use } from "./project.ts";
import { type Scope, scope, waitForNodes } from "./scope.ts";

export type Handler = (call: Call, args: never) => Promise<Message>;

export class Dispatcher {
  readonly #active = new Map<number, { call: Call; cancel: AbortController }>();

  constructor(
    private readonly link: Link,
    private readonly operations: Record<string, Handler>,
  ) {}

  start(request: Request): void {
    const cancel = new AbortController();
    const call = new Call(this.link, request.id, cancel.signal);
    this.#active.set(request.id, { call, cancel });
    const { log_ids: runIds, acting_for: actingFor, config } = request.args as Json & Partial<Use>;
    const logIds = runIds ?? { thread_id: config?.configurable.thread_id };
    const within = { logIds, unfinished: "", actingFor, working: new Set() } as Scope;
    void scope.run(within, () => this.#answer(request, call)).finally(() => this.#active.delete(request.id));
  }

  cancel(id: number): void {
    this.#active.get(id)?.cancel.abort();
  }

  drain(id: number): void {
    const active = this.#active.get(id);
    if (active) active.call.draining = true;
  }

  async #answer({ id, op, args }: Request, call: Call): Promise<void> {
    call.tell("started");
    try {
      const handler = this.operations[op];
      if (handler === undefined) throw new Error(`a JavaScript worker has no operation ${op}`);
      const reply = await handler(call, args as never);
      this.link.send({ re: id, args: reply.args }, reply.blobs);
    } catch (error) {
      if (call.signal.aborted) await waitForNodes();
      this.link.send({ re: id, error: { ...(plain(describeError(error)) as Json), traceback: tracebackOf(error) } });
    } finally {
      finishOutput();
    }
  }
}
