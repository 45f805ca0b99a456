// Executes one attempt of a run.

import { randomUUID } from "node:crypto";

import type { RunnableConfig } from "@langchain/core/runnables";
import { LangChainTracer } from "@langchain/core/tracers/tracer_langchain";
import * as library from "@langchain/langgraph";

import { checkAnswer } from "./answers.ts";
import { bypassing, type Options } from "./bypass.ts";
import { withTokensInOrder } from "./callbacks.ts";
import { isTracing } from "./credentials.ts";
import { Drain } from "./draining.ts";
import { explain } from "./fitting.ts";
import { handOverCommands } from "./handover.ts";
import { HIDDEN_TAG, STRICT_RESUME_KEY } from "./internals.ts";
import { Lifecycle } from "./lifecycle.ts";
import { type Call, type Message, ValueError } from "./link.ts";
import { requireNodes } from "./missing_nodes.ts";
import { type Graph, libraryConfig, type Project, type Use } from "./project.ts";
import { streamForProtocol } from "./protocol.ts";
import { type Breakpoints, pauseIsCommitted, type Recovery } from "./recovery.ts";
import { reportRefusal, watchNodes } from "./refusals.ts";
import { withPresentNames } from "./requested_nodes.ts";
import { RunSaver } from "./run_saver.ts";
import { reporters, withinTrace } from "./spans.ts";
import { type CommandFields, outputKeys, renderAt, rootOf, toCommand } from "./state.ts";
import { Stream } from "./streaming.ts";
import { keepEarlierUpdates } from "./updates.ts";
import { view } from "./views.ts";

export interface Run extends Use {
  run_id: string;
  first_run_id: string;
  attempt: number;
  input: unknown;
  command: CommandFields | null;
  secret_keys: string[];
  stream_mode: string[];
  subgraphs: boolean;
  protocol: boolean;
  durability: "sync" | "async" | "exit";
  interrupt_before: Breakpoints;
  interrupt_after: Breakpoints;
  /** The root checkpoint that the run goes on from. For a run with a command, `at_head` says that it is the newest. */
  start: RunnableConfig;
  at_head: boolean;
  answers_by_id: boolean;
  strict_resume: boolean;
  tracer: { project_name?: string; example_id?: string } | null;
  traceparent?: string;
  recovery?: Recovery;
}

const HANDED_OVER: Message = { args: "handed_over" };

/** Streams the run's events, and returns the thread's state after it, unless the run is handed over. */
export function run(project: Project, call: Call, given: Run): Promise<Message> {
  const saver = new RunSaver(call, given);
  const root = rootOf(given.config);
  const attempt = async (graph: Graph): Promise<Message> => {
    const args = await withPresentNames(graph, given, saver);
    if (!args.recovery || !(await pauseIsCommitted(view(graph), root, args.recovery, args.interrupt_after, saver))) {
      const nodeBegan = watchNodes(graph);
      const drain = new Drain(call, graph, args);
      try {
        const input = await inputOf(graph, args, saver);
        if (args.answers_by_id) call.tell("answers_checked", {});
        await execute(graph, call, input, args, saver, drain);
        if (drain.hasStopped()) return HANDED_OVER;
      } catch (error) {
        if (drain.hasStopped(error)) return HANDED_OVER;
        if (nodeBegan()) throw error;
        await reportRefusal(graph, call, root, error);
        if (!call.signal.aborted) await explain(graph, args, error);
        throw error;
      }
      saver.finish();
    }
    return { blobs: await renderAt(view(graph), root) };
  };
  return withinTrace(project.fileOf(given.graph_id), given.traceparent, () =>
    project.withGraph(call, given, "threads.create_run", attempt, saver),
  );
}

function execute(graph: Graph, call: Call, input: unknown, args: Run, saver: RunSaver, drain: Drain): Promise<void> {
  const lifecycle = args.protocol || args.stream_mode.includes("lifecycle") ? new Lifecycle(call) : undefined;
  const given = { ...optionsOf(call, args, saver, lifecycle), ...drain.libraryOptions() };
  if (lifecycle && args.protocol) return streamForProtocol(graph, call, input, given, lifecycle);
  // A RemoteGraph always streams updates. Other runs have no parent to hear of it.
  if (args.stream_mode.includes("updates")) handOverCommands(graph, call);
  const stream = new Stream(call, args.stream_mode, args.subgraphs, args.secret_keys, lifecycle);
  const options = { ...given, ...stream.libraryOptions() } as Options;
  const onChunk = (chunk: unknown[]): void => stream.chunk(chunk);
  if (!args.stream_mode.includes("events")) {
    const start = async () => (await graph.stream(input, { ...options, outputKeys: outputKeys(graph) })).next();
    return bypassing(graph, call.signal, start, onChunk);
  }
  // The chunks come in one queue with the callbacks' events, so that they do not overtake those. AG-UI's adapter
  // would show a token twice if it came as a message first.
  return bypassing(graph, call.signal, async () => {
    for await (const event of graph.streamEvents(input, { ...options, version: "v2", encoding: undefined })) {
      if (event.event === "on_chain_stream" && event.run_id === options.runId) onChunk(event.data.chunk);
      else if (!event.tags?.includes(HIDDEN_TAG)) stream.callbackEvent(event);
    }
  });
}

function optionsOf(call: Call, args: Run, saver: RunSaver, lifecycle?: Lifecycle): Options {
  const config = libraryConfig(args.config);
  config.configurable.__cairn_task_key = saver.taskKey;
  const handlers = [...tracersOf(args.tracer), ...reporters(call, args.traceparent), ...(lifecycle ? [lifecycle] : [])];
  if (args.strict_resume) {
    if (!("UnknownInterruptError" in library)) throw new ValueError("strict_resume needs a newer @langchain/langgraph");
    config.configurable[STRICT_RESUME_KEY] = true;
  }
  return {
    ...config,
    // The first attempt's trace has the run's id. An id cannot be used twice, so a retry gets a new one.
    runId: args.attempt > 1 || args.recovery ? randomUUID() : args.run_id,
    callbacks: args.stream_mode.some((mode) => mode.startsWith("messages")) ? withTokensInOrder(handlers) : handlers,
    context: args.context ?? {},
    interruptBefore: args.interrupt_before ?? undefined,
    interruptAfter: args.interrupt_after ?? undefined,
    // The library's own async mode saves later, after a node may have mutated the state. Our saver
    // serializes at once and commits later.
    durability: args.durability === "exit" ? "exit" : "sync",
  };
}

function tracersOf(tracer: Run["tracer"]): LangChainTracer[] {
  if (!tracer || !isTracing()) return [];
  return [
    new LangChainTracer({ projectName: tracer.project_name ?? undefined, exampleId: tracer.example_id ?? undefined }),
  ];
}

async function inputOf(graph: Graph, args: Run, saver: RunSaver): Promise<unknown> {
  // The library puts a command in place of those that its checkpoint has stored, so giving it again applies it once.
  const fields = args.recovery?.stored_command ?? args.command;
  const redirects = [fields?.goto ?? []].flat().length > 0;
  // After a goto without an answer, the library starts subgraphs again.
  const resumes = fields === null ? args.input == null : !redirects || fields.resume != null;
  if (resumes) await requireNodes(graph, view(graph), args.start, redirects);
  if (fields === null) return args.input ?? null;
  const resume = fields.resume == null ? null : await checkAnswer(graph, args, fields.resume, saver);
  const command = toCommand({ ...fields, resume });
  await keepEarlierUpdates(graph, args, saver);
  for (const target of [command.goto ?? []].flat()) {
    const node = typeof target === "string" ? target : target.node;
    if (!Object.hasOwn(graph.nodes, node) && node !== "__end__")
      throw new ValueError(`command.goto: the graph has no node '${node}'`);
  }
  if (args.recovery?.stored_command) saver.hideStoredCommands();
  return command;
}
