// Executes one attempt of a run.

import { randomUUID } from "node:crypto";

import { LangChainTracer } from "@langchain/core/tracers/tracer_langchain";
import * as library from "@langchain/langgraph";

import { bypassing, type Options } from "./bypass.ts";
import { withTokensInOrder } from "./callbacks.ts";
import { type Call, type Json, type Message, ValueError } from "./link.ts";
import { requireNodes } from "./missing_nodes.ts";
import { type Graph, libraryConfig, type Project, type Use } from "./project.ts";
import { streamForProtocol } from "./protocol.ts";
import { answeredIds, type Breakpoints, pauseIsCommitted, type Recovery } from "./recovery.ts";
import { RunSaver } from "./run_saver.ts";
import { reporters, withinTrace } from "./spans.ts";
import { type CommandFields, pendingInterrupts, renderHead, rootOf, toCommand } from "./state.ts";
import { Stream } from "./streaming.ts";

/** The library takes an empty resume map for a bare answer. This one answers nothing, as no interrupt has its id. */
const NO_ANSWERS = { ["0".repeat(32)]: null };

export interface Run extends Use {
  run_id: string;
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
  answers_by_id: boolean;
  strict_resume: boolean;
  tracer: { project_name?: string; example_id?: string } | null;
  traceparent?: string;
  recovery?: Recovery;
}

/** Streams the run's events, and returns the thread's state after it. */
export function run(project: Project, call: Call, args: Run): Promise<Message> {
  const saver = new RunSaver(call, args);
  const root = rootOf(args.config);
  const attempt = async (graph: Graph): Promise<Message> => {
    if (!args.recovery || !(await pauseIsCommitted(graph, root, args.recovery, args.interrupt_after, saver))) {
      await execute(graph, call, await inputOf(graph, args, saver), optionsOf(call, args, saver), args);
      saver.settle();
    }
    return { blobs: await renderHead(graph, root) };
  };
  return withinTrace(project.fileOf(args.graph_id), args.traceparent, () =>
    project.withGraph(call, args, "threads.create_run", attempt, saver),
  );
}

function execute(graph: Graph, call: Call, input: unknown, given: Options, args: Run): Promise<void> {
  if (args.protocol) return streamForProtocol(graph, call, input, given);
  const stream = new Stream(call, args.stream_mode, args.subgraphs, args.secret_keys);
  const options = { ...given, ...stream.libraryOptions() } as Options;
  const consume = async (): Promise<unknown> => {
    if (!args.stream_mode.includes("events")) return (await graph.stream(input, options)).next();
    for await (const event of graph.streamEvents(input, { ...options, version: "v2", encoding: undefined })) {
      if (!event.tags?.includes("langsmith:hidden")) stream.callbackEvent(event);
    }
  };
  return bypassing(graph, call.signal, consume, (chunk) => stream.chunk(chunk));
}

function optionsOf(call: Call, args: Run, saver: RunSaver): Options {
  const config = libraryConfig(args.config);
  config.configurable.__cairn_task_key = saver.taskKey;
  const handlers = [...tracersOf(args.tracer), ...reporters(call, args.traceparent)];
  if (args.strict_resume) config.configurable.__pregel_strict_resume = true;
  return {
    ...config,
    // A trace's id is its run's, and cannot be used twice.
    runId: args.attempt > 1 ? randomUUID() : args.run_id,
    callbacks: args.stream_mode.some((mode) => mode.startsWith("messages")) ? withTokensInOrder(handlers) : handlers,
    context: args.context ?? {},
    interruptBefore: args.interrupt_before ?? undefined,
    interruptAfter: args.interrupt_after ?? undefined,
    // The library's own async mode saves later, after a node may have mutated the state. Ours is in the saver.
    durability: args.durability === "exit" ? "exit" : "sync",
  };
}

function tracersOf(tracer: Run["tracer"]): LangChainTracer[] {
  const switches = ["LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2", "LANGSMITH_TRACING", "LANGCHAIN_TRACING"];
  if (!tracer || !switches.some((name) => process.env[name] === "true")) return [];
  return [
    new LangChainTracer({ projectName: tracer.project_name ?? undefined, exampleId: tracer.example_id ?? undefined }),
  ];
}

async function inputOf(graph: Graph, args: Run, saver: RunSaver): Promise<unknown> {
  const requireNode = (option: string, node: string): void => {
    if (!Object.hasOwn(graph.nodes, node) && node !== "__end__")
      throw new ValueError(`${option}: the graph has no node '${node}'`);
  };
  for (const option of ["interrupt_before", "interrupt_after"] as const) {
    // A mistyped breakpoint would let a run past a person. A name with a colon is from a subgraph's drawing.
    for (const node of Array.isArray(args[option]) ? args[option] : [])
      if (!node.includes(":")) requireNode(option, node);
  }
  // A command replaces those that its checkpoint has stored, so giving it again applies it once.
  const fields = args.recovery?.stored_command ?? args.command;
  const resumes = fields === null ? args.input == null : [fields.goto ?? []].flat().length === 0;
  if (resumes) await requireNodes(graph, args.config, saver);
  if (fields === null) return args.input ?? null;
  const command = toCommand({ ...fields, resume: await answersOf(graph, args, fields.resume, saver) });
  for (const target of [command.goto ?? []].flat())
    requireNode("command.goto", typeof target === "string" ? target : target.node);
  if (args.strict_resume && command.resume != null) await requireAPendingInterrupt(graph, args, command.resume);
  if (args.recovery?.stored_command) saver.hideStoredCommands();
  return command;
}

/** Leaves only the answers that are still awaited. */
async function answersOf(graph: Graph, args: Run, resume: unknown, saver: RunSaver): Promise<unknown> {
  if (args.strict_resume || resume == null) return resume;
  if (!args.answers_by_id) return args.recovery?.answer_used ? NO_ANSWERS : resume;
  const used = args.recovery && (await answeredIds(args.recovery, saver));
  // The library lets the id of a node's first question answer its later ones, so a late click would.
  const head = await graph.getState(rootOf(args.config));
  const pinned = args.config.configurable.checkpoint_id;
  const atHead = pinned === undefined || pinned === head.config.configurable?.checkpoint_id;
  const pending = new Set(pendingInterrupts(graph, head).map((interrupt) => interrupt.id));
  const answers = Object.entries(resume as Json).filter(([id]) => !used?.has(id) && (!atHead || pending.has(id)));
  return answers.length > 0 ? Object.fromEntries(answers) : NO_ANSWERS;
}

/** The library checks the ids of a resume map, but lets a bare answer through when nothing waits. */
async function requireAPendingInterrupt(graph: Graph, args: Run, resume: unknown): Promise<void> {
  if (!("UnknownInterruptError" in library)) throw new ValueError("strict_resume needs a newer @langchain/langgraph");
  if (
    "checkpoint_id" in args.config.configurable ||
    pendingInterrupts(graph, await graph.getState(rootOf(args.config))).length > 0
  )
    return;
  const interruptIds = args.answers_by_id ? Object.keys(resume as Json).sort() : [];
  throw new library.UnknownInterruptError("No interrupt is pending", { reason: "not_pending", interruptIds });
}
