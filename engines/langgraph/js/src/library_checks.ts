// Runs small graphs as the worker loads, to check that the names in internals.ts still mean what they did.

import { isDeepStrictEqual } from "node:util";

import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import type { CallbackManager } from "@langchain/core/callbacks/manager";
import { HumanMessage } from "@langchain/core/messages";
import type { RunnableConfig } from "@langchain/core/runnables";
import * as library from "@langchain/langgraph";
import { Annotation, Command, END, interrupt, MemorySaver, Send, START, StateGraph } from "@langchain/langgraph";
import type { CheckpointTuple, PendingWrite } from "@langchain/langgraph-checkpoint";

import { interruptId } from "./answers.ts";
import { bypassing } from "./bypass.ts";
import { isStoredChat } from "./chat_loading.ts";
import { TRACING_VARIABLES } from "./credentials.ts";
import { describeError, plain } from "./encoding.ts";
import * as internals from "./internals.ts";
import type { Json } from "./link.ts";
import type { Graph } from "./project.ts";
import { watchNodes } from "./refusals.ts";
import { type Scope, scope } from "./scope.ts";
import { trackNodes } from "./tracking.ts";

const THREAD = { configurable: { thread_id: "check" } };
const append = (log: string[], added: string[]): string[] => [...log, ...added];
const State = Annotation.Root({ log: Annotation<string[]>({ reducer: append, default: () => [] }) });

/**
 * Also starts the tracking of nodes, which is one of the things checked.
 * Call it before the project is imported, so that the project's instrumentation does not see these runs.
 */
export async function checkLibrary(files: string[]): Promise<void> {
  const checks = new internals.Checks("@langchain/langgraph", files);
  // The library has no other way to keep a run out of LangSmith and the console.
  const switches = [...TRACING_VARIABLES, "LANGCHAIN_VERBOSE"].filter((name) => name in process.env);
  const saved = Object.fromEntries(switches.map((name) => [name, process.env[name]]));
  for (const name of switches) delete process.env[name];
  try {
    await checkFields(checks);
    await checkValues(checks, new internals.Checks("@langchain/core", files));
    await checkBreakpoints(checks);
    await checkInterrupts(checks);
  } finally {
    Object.assign(process.env, saved);
  }
}

/** Records the paths of tasks, and can act as the checkpointer of a retry does. */
class CheckSaver extends MemorySaver {
  holdsBreakpoints = false;
  readonly taskPaths: string[] = [];

  override async getTuple(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
    const saved = await super.getTuple(config);
    if (saved && this.holdsBreakpoints) internals.holdBreakpoints(saved.checkpoint);
    return saved;
  }

  override putWrites(config: RunnableConfig, writes: PendingWrite[], task: string, path?: string): Promise<void> {
    if (path) this.taskPaths.push(path);
    return super.putWrites(config, writes, task);
  }

  async head(): Promise<CheckpointTuple> {
    return (await super.getTuple(THREAD)) as CheckpointTuple;
  }
}

async function checkFields(checks: internals.Checks): Promise<void> {
  const graph = new StateGraph(State)
    .addNode("node", () => ({}))
    .addConditionalEdges(START, () => "node")
    .addEdge("node", END)
    .compile() as unknown as Graph;
  await checks.required(internals.IS_GRAPH, "that the project's graphs are recognized", () =>
    internals.isCompiledGraph(graph),
  );
  await checks.required(internals.STATE_KEYS, "that a result follows the output schema", () =>
    isDeepStrictEqual(internals.stateKeys(graph), ["log"]),
  );
  await checks.required(internals.BRANCHES, "that a run is kept when its first conditional edge fails", () =>
    internals.hasRouterAt(graph, START),
  );
  if ("StreamChannel" in library) {
    const guarantee = "that a graph's stream transformers run";
    await checks.required(internals.TRANSFORMERS, guarantee, () => internals.streamTransformers(graph));
    await checks.required(internals.TRANSFORMER_RUNNER, guarantee, () => internals.transformerRunner(library));
  }
  await checks.optional(
    `${internals.EDGES} and ${internals.VALIDATE_CONTEXT}`,
    "`cairn check` is unreliable",
    async () => {
      await internals.validateContext(graph, {});
      return internals.edgesFrom(graph, "node").includes(END);
    },
  );
  await checks.optional(internals.INPUT_DEFINITION, "an Annotation's input schema lists no keys", () =>
    isDeepStrictEqual(internals.inputKeys(graph), ["log"]),
  );
  await checks.required(internals.GET_NODE, "that a run is kept once a node has begun", () =>
    internals.wrapNode(graph.nodes.node as library.PregelNode, (runnable) => runnable)[internals.GET_NODE](),
  );
  await checks.required(internals.NODE_RUNNABLE, "that a cancel waits for the run's nodes", () => {
    trackNodes(graph.nodes.node as library.PregelNode);
    return true;
  });
}

async function checkValues(checks: internals.Checks, coreChecks: internals.Checks): Promise<void> {
  const { serde } = new MemorySaver();
  const message = new HumanMessage({ content: "text", id: "1" });
  const { MESSAGE_TYPE, MESSAGE_ARGUMENTS } = internals;
  await coreChecks.required(`${MESSAGE_TYPE} and ${MESSAGE_ARGUMENTS}`, "that clients can read messages", () => {
    const { type, content, id } = plain(message) as Json;
    return type === "human" && content === "text" && id === "1";
  });
  await checks.required(internals.CLASS_TAG, "that clients can read Sends", () => {
    const shown = plain(new Send("node", 1)) as Json;
    return internals.classTag(shown) === "Send" && shown.node === "node" && shown.args === 1;
  });
  await checks.optional(internals.NORMALIZE_INIT, "a context that is an Annotation has no schema", () => {
    internals.noteAnnotatedContexts(StateGraph);
    const graph = new StateGraph(State, State)
      .addNode("node", () => ({}))
      .addEdge(START, "node")
      .compile();
    return isDeepStrictEqual(internals.contextKeys(graph as unknown as Graph), ["log"]);
  });
  await checks.required(
    `the text ${internals.UNSERIALIZABLE}`,
    "that a value which cannot be stored fails its run",
    async () => {
      try {
        const [type, data] = await serde.dumpsTyped([1n]);
        const isRecognized = Buffer.from(data).toString() === internals.UNSERIALIZABLE;
        return isRecognized || isDeepStrictEqual(await serde.loadsTyped(type, data), [1n]);
      } catch {
        return true; // the library refuses the value itself
      }
    },
  );
  await checks.optional(`the prefix ${internals.STORED_CHAT_PREFIX}`, "long chats load more slowly", async () =>
    isStoredChat((await serde.dumpsTyped([message]))[1]),
  );
}

/** Stops a graph before three nodes, each of which is triggered in another way. Then retries it, and resumes it. */
async function checkBreakpoints(checks: internals.Checks): Promise<void> {
  const calls: { settings: Json; callbacks: unknown }[] = [];
  let wasTracked = false;
  const note = async (_: unknown, { configurable, callbacks }: RunnableConfig): Promise<object> => {
    calls.push({ settings: { ...configurable }, callbacks });
    await Promise.resolve(); // a node is tracked once its call has returned a promise
    wasTracked ||= Boolean(scope.getStore()?.working.size);
    return {};
  };
  const { DeltaChannel } = library as Partial<typeof library>;
  const state = Annotation.Root({ ...State.spec, ...(DeltaChannel && { delta: new DeltaChannel(() => []) }) });
  const saver = new CheckSaver();
  const graph = new StateGraph(state as typeof State)
    .addNode({ first: note, edge: note, join: note, send: note })
    .addEdge(START, "first")
    .addEdge("first", "edge")
    .addEdge(["first"], "join")
    .addConditionalEdges("first", () => new Send("send", {}))
    .compile({ checkpointer: saver, interruptBefore: ["edge", "join", "send"] }) as unknown as Graph;

  const [own, chunks, tags] = [internals.copyGraph(graph), [] as unknown[], [] as string[][]];
  const recorder = BaseCallbackHandler.fromMethods({
    handleChainStart: (...args: unknown[]) => void tags.push(args[4] as string[]),
  });
  const callbacks = [Object.assign(recorder, { awaitHandlers: true })];
  const nodeBegan = watchNodes(own);
  const working = new Set<Promise<unknown>>();
  await checks.required(internals.STREAM_ITERATOR, "that a failed or cancelled run keeps its last step", async () => {
    const options = { ...THREAD, streamMode: ["values", "messages"] as library.StreamMode[], callbacks };
    const consume = async (): Promise<unknown> => (await own.stream({ log: [], delta: [1] }, options)).next();
    await scope.run({ working } as Scope, () =>
      bypassing(own, new AbortController().signal, consume, (chunk) => chunks.push(chunk)),
    );
    return chunks.length > 0;
  });
  await checks.required(internals.GET_NODE, "that a run is kept once a node has begun", nodeBegan);
  await checks.required(internals.NODE_RUNNABLE, "that a cancel waits for the run's nodes", () => wasTracked);
  await checks.required(internals.TOKEN_HANDLER, "that a step's tokens are streamed before its result", () =>
    (calls[0]?.callbacks as CallbackManager).handlers.some(internals.isTokenHandler),
  );

  const { checkpoint, metadata } = await saver.head();
  const triggers = { edge: internals.TRIGGER, join: internals.JOIN, send: internals.SENDS };
  for (const [node, channel] of Object.entries(triggers)) {
    await checks.required(`the channel ${channel}`, "that a thread which waits at a removed node is not lost", () =>
      internals.triggeredNodes(checkpoint.channel_values).includes(node),
    );
  }
  await checks.required(
    internals.DELTA_COUNTERS,
    "that a prune keeps the checkpoints which a DeltaChannel is rebuilt from",
    () => !DeltaChannel || "delta" in ((metadata as unknown as Json)[internals.DELTA_COUNTERS] as Json),
  );
  await checks.required(internals.CHECKPOINTER_KEY, "that an answer reaches the subgraph which asked", async () => {
    const subgraph = internals.copyWith(graph, { checkpointer: undefined });
    return (await subgraph.getState(internals.withCheckpointer(THREAD, saver))).next.length === 3;
  });
  await checks.required(internals.VERSIONS_SEEN, "that a retry stops at its breakpoints", async () => {
    saver.holdsBreakpoints = true;
    await graph.invoke(null, THREAD);
    if (calls.length !== 1) return false;
    saver.holdsBreakpoints = false;
    await graph.invoke(null, THREAD);
    return calls.length > 1;
  });
  await checks.required(
    internals.RESUMING_KEY,
    "that a subgraph gets its input on a retry",
    () => calls.at(-1)?.settings[internals.RESUMING_KEY],
  );
  // Older releases give a checkpointer no paths at all.
  await checks.optional(
    `the task path ${internals.SEND_PATH}`,
    "timelines do not name the nodes of Sends",
    () => saver.taskPaths.length === 0 || saver.taskPaths.some((path) => internals.sendIndex(path) === 0),
  );
  await checks.optional(`the tag ${internals.STEP_TAG}`, "traces have no spans for nodes", () =>
    tags.some(internals.isNodeRun),
  );
}

/** Runs a node that interrupts twice and then fails. */
async function checkInterrupts(checks: internals.Checks): Promise<void> {
  const saver = new CheckSaver();
  const askTwice = (): object => {
    interrupt(1);
    interrupt(2);
    throw { code: 1 };
  };
  const builder = new StateGraph(State).addNode("node", askTwice).addEdge(START, "node");
  const graph = builder.compile({ checkpointer: saver }) as unknown as Graph;
  const writes = async (): Promise<[string, string, unknown][]> => (await saver.head()).pendingWrites ?? [];
  const asks = async (answers: number): Promise<boolean> =>
    (await writes()).some(
      ([task, channel, value]) =>
        channel === internals.INTERRUPT && ([value].flat()[0] as Json).id === interruptId(`node:${task}`, answers),
    );
  const answers = "that an answer reaches the interrupt which it is meant for";

  await graph.invoke({ log: [] }, THREAD);
  await checks.required(`the channel ${internals.INTERRUPT}`, answers, async () =>
    (await writes()).some(([, channel]) => channel === internals.INTERRUPT),
  );
  const { VALIDATE_INPUT, UPDATE_AS_TUPLES } = internals;
  await checks.required(`${VALIDATE_INPUT} and ${UPDATE_AS_TUPLES}`, "that earlier updates are kept", async () => {
    const own = internals.copyGraph(graph);
    internals.editUpdates(own, (updates) => [["log", ["earlier"]], ...updates]);
    const values = await own.invoke(new Command({ resume: true, update: { log: ["own"] } }), THREAD);
    return isDeepStrictEqual((values as Json).log, ["earlier", "own"]);
  });
  await checks.required(internals.SCRATCHPAD_KEY, answers, () => asks(1));
  await checks.required(`the channel ${internals.RESUME}`, answers, async () =>
    (await writes()).some(([, channel]) => channel === internals.RESUME),
  );
  await checks.required(`the task id ${internals.COMMAND_TASK}`, "that a retry applies a command once", async () =>
    (await writes()).some(([task, channel]) => task === internals.COMMAND_TASK && channel === "log"),
  );

  const thrown: unknown = await graph.invoke(new Command({ resume: true }), THREAD).catch((error: unknown) => error);
  await checks.required(
    `the channels ${internals.NOT_OUTPUT.join(", ")}`,
    "that a failed node is run again",
    async () => (await writes()).every(([, channel]) => channel === "log" || internals.NOT_OUTPUT.includes(channel)),
  );
  await checks.optional(
    internals.ERROR_TASK,
    "the text of a thrown object shows the library's own fields",
    () => describeError(thrown).message === '{"code":1}',
  );
  await checks.required(internals.STRICT_RESUME_KEY, "strict_resume", async () => {
    if (!("UnknownInterruptError" in library)) return true; // a run that asks for it is refused
    const configurable = { ...THREAD.configurable, [internals.STRICT_RESUME_KEY]: true };
    const resumed = graph.invoke(new Command({ resume: { ["0".repeat(32)]: true } }), { configurable });
    return describeError(await resumed.catch((error: unknown) => error)).error === "UnknownInterruptError";
  });
}
