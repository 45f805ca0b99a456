// The project's graphs, made ready for one use each.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { BaseChannel, BaseStore, LangGraphRunnableConfig, Pregel, PregelNode } from "@langchain/langgraph";

import { ownMembers } from "./aliases.ts";
import { type Embeddings, loadEmbeddings } from "./embeddings.ts";
import { copyGraph, isCompiledGraph, withCheckpointer, withoutCallSettings } from "./internals.ts";
import { type Call, type Json, ServerError } from "./link.ts";
import { fingerprint, load, loading, type Reference } from "./loading.ts";
import { log } from "./logging.ts";
import type { Loopback } from "./loopback.ts";
import { Saver } from "./saver.ts";
import { startOf } from "./starts.ts";
import { Store } from "./store.ts";
import { Upgrading } from "./upgrading.ts";
import { checkAll, compiledDuring, type Declaration, loadUpgrades, NO_UPGRADES, type Upgrades } from "./upgrades.ts";
import { withGuardedUser } from "./user.ts";
import { view } from "./views.ts";

export type Graph = Pregel<Record<string, PregelNode>, Record<string, BaseChannel>, Json, unknown, unknown>;
type Factory = (config: LangGraphRunnableConfig & { checkpointer: Saver }, runtime: Json) => unknown;

export interface Settings {
  /** What the project's code is to take for the program's own file. */
  main: string;
  /** The files of the project's code that this worker runs. */
  files: string[];
  graphs: (Reference & { id: string; upgrades: Declaration | null })[];
  /** Set only in the process that runs the auth handlers, and nothing else. */
  auth: Reference | null;
  /** Likewise, in the process that serves http.app. */
  app: Reference | null;
  loopback: Loopback | null;
  /** Whether the server has auth or forwards headers. */
  credentials: boolean;
  isolated_loops: boolean;
  store: { path?: Reference; embed?: Reference | { reference: string } };
}

/** What every call that needs a graph is given. */
export interface Use {
  graph_id: string;
  /** As clients write it, in snake case. */
  config: Json & { configurable: Json; metadata?: Json };
  context?: Json | null;
  served_store?: boolean;
  /** Set on a read that asks whether a run could go on. It gets the graph as a run does. */
  require_nodes?: boolean;
}

export class Project {
  readonly #sources = new Map<string, Graph | Factory>();
  readonly #upgrades = new Map<string, Upgrades>();
  readonly #warned = new Set<string>();
  customStore?: BaseStore;
  embeddings?: Embeddings;

  private constructor(
    private readonly settings: Settings,
    private readonly library: string,
  ) {}

  static async load(settings: Settings, library: string): Promise<Project> {
    const project = new Project(settings, library);
    if (settings.isolated_loops) log("warn", "BG_JOB_ISOLATED_LOOPS does not apply to JavaScript graphs");
    await (settings.graphs.some((entry) => entry.upgrades) ? project.#loadWithUpgrades() : project.#loadGraphs());
    const { embed, path } = settings.store;
    if (embed)
      project.embeddings = await loading("store.index.embed", embed.reference, () =>
        loadEmbeddings(embed, settings.files),
      );
    if (path) project.customStore = await loading("store.path", path.reference, () => openStore(path));
    return project;
  }

  async #loadGraphs(): Promise<void> {
    for (const entry of this.settings.graphs)
      this.#sources.set(entry.id, await loading(`graphs.${entry.id}`, entry.reference, () => loadGraph(entry)));
  }

  async #loadWithUpgrades(): Promise<void> {
    const graphs = new Map<string, Graph>();
    const compiled = await compiledDuring(async () => {
      await this.#loadGraphs();
      for (const { id, reference, upgrades } of this.settings.graphs) {
        const source = this.#sources.get(id) as Graph | Factory;
        if (upgrades) this.#upgrades.set(id, await loadUpgrades(id, upgrades));
        const graph =
          typeof source !== "function"
            ? source
            : upgrades && (await loading(`graphs.${id}`, reference, () => buildAtStart(id, source)));
        if (graph) graphs.set(id, graph);
      }
    });
    checkAll(this.#upgrades, graphs, compiled);
  }

  loaded(): Json {
    const names = [...this.#sources].map(
      ([id, source]) => [id, typeof source === "function" ? undefined : source.name] as const,
    );
    const references = this.settings.graphs.map((entry) => `${entry.id}=${entry.reference}`);
    return {
      names: Object.fromEntries(names.filter(([, name]) => name && name !== "LangGraph")),
      library: this.library,
      fingerprint: fingerprint([this.library, ...references]),
    };
  }

  fileOf(graphId: string): string {
    return this.settings.graphs.find((entry) => entry.id === graphId)?.file ?? "";
  }

  /** Calls `work` with a copy of the graph that has the server's checkpointer. A factory that yields resumes after it. */
  async withGraph<T>(
    call: Call,
    use: Use,
    access: string,
    work: (graph: Graph) => Promise<T>,
    saver = new Saver(call),
  ): Promise<T> {
    const source = this.#sources.get(use.graph_id);
    if (source === undefined) throw new Error(`the graph ${JSON.stringify(use.graph_id)} is not in langgraph.json`);
    const served = new Store(call);
    const store = use.served_store ? served : (this.customStore ?? served);
    const workWith = async (made: unknown): Promise<T> => {
      const graph = asGraph(made);
      if (!graph)
        throw new TypeError(
          `the factory of ${JSON.stringify(use.graph_id)} returned ${kindOf(made)}, which is not a graph`,
        );
      this.#warnOfReplaced(use.graph_id, "checkpointer", !(graph.checkpointer instanceof Saver) && graph.checkpointer);
      this.#warnOfReplaced(
        use.graph_id,
        "store",
        graph.store !== store && !(graph.store instanceof Store) && graph.store,
      );
      const copy = Object.assign(copyGraph(graph), { checkpointer: saver, store, config: withoutCallSettings(graph) });
      const start = startOf(access, use);
      if (start) {
        Object.assign(copy, ownMembers(copy));
        saver.upgrading = new Upgrading(saver, copy, this.#upgrades.get(use.graph_id) ?? NO_UPGRADES, start);
        await saver.upgrading.begin();
      }
      return work(access === "threads.read" && !use.require_nodes ? view(copy) : copy);
    };
    return served.servingCall(async () => {
      const made = typeof source === "function" ? await callFactory(source, use, access, store, saver) : source;
      return isGenerator(made) ? whileYielded(made, workWith) : workWith(made);
    });
  }

  #warnOfReplaced(graphId: string, part: string, own: unknown): void {
    const warning = `graph ${JSON.stringify(graphId)} was compiled with a ${part}; Cairn's replaces it`;
    if (own && !this.#warned.has(warning)) log("warn", warning);
    if (own) this.#warned.add(warning);
  }
}

/** The library spells these in camel case. */
export function libraryConfig(config: Use["config"]): RunnableConfig & { configurable: Json } {
  const {
    recursion_limit: recursionLimit,
    max_concurrency: maxConcurrency,
    run_name: runName,
    tags,
    metadata,
  } = config;
  const given = Object.entries({ recursionLimit, maxConcurrency, runName, tags, metadata }).filter(
    ([, value]) => value != null,
  );
  return { ...Object.fromEntries(given), configurable: withGuardedUser(config.configurable) };
}

/** Takes a graph, a builder, or an agent that holds a graph. */
function asGraph(made: unknown): Graph | undefined {
  if (isCompiledGraph(made)) return made;
  const { compile, graph } = Object(made) as Json;
  if (typeof compile === "function") return asGraph(compile.call(made));
  return graph === undefined ? undefined : asGraph(graph);
}

export function kindOf(value: unknown): string {
  return value == null ? String(value) : `a value of type ${(Object(value) as object).constructor?.name ?? "Object"}`;
}

async function loadGraph(entry: Reference): Promise<Graph | Factory> {
  const source = await load(entry);
  const graph = typeof source === "function" ? (source as Factory) : asGraph(source);
  if (!graph) throw new TypeError(`it is ${kindOf(source)}, not a graph, a builder or a function that makes one`);
  return graph;
}

function callFactory(
  factory: Factory,
  use: Use,
  accessContext: string,
  store: BaseStore,
  checkpointer: Saver,
): unknown {
  const config = libraryConfig(structuredClone(use.config));
  const executionRuntime = accessContext === "threads.create_run" ? { context: use.context ?? undefined } : null;
  return factory(
    { ...config, ...withCheckpointer(config, checkpointer), store, checkpointer },
    { accessContext, executionRuntime, store, user: config.configurable.langgraph_auth_user ?? null },
  );
}

/** Calls a factory with no settings, and no server to ask. Returns undefined if it needs either. */
async function buildAtStart(graphId: string, factory: Factory): Promise<Graph | undefined> {
  const refuse = (): Promise<never> => Promise.reject(new ServerError("the server has not started yet"));
  const call = { ask: refuse, tell: () => undefined, detached: () => call } as unknown as Call;
  const use = { graph_id: graphId, config: { configurable: { graph_id: graphId, __is_for_execution__: false } } };
  try {
    const made = await callFactory(factory, use, "assistants.read", new Store(call), new Saver(call));
    return isGenerator(made) ? await whileYielded(made, (graph) => Promise.resolve(asGraph(graph))) : asGraph(made);
  } catch (error) {
    log(
      "warn",
      `cairn.upgrades.${graphId} is not checked, since the factory fails without a run's settings: ${String(error)}`,
    );
    return undefined;
  }
}

function isGenerator(made: unknown): made is AsyncGenerator | Generator {
  return /^\[object (Async)?Generator\]$/.test(Object.prototype.toString.call(made));
}

async function whileYielded<T>(factory: AsyncGenerator | Generator, work: (made: unknown) => Promise<T>): Promise<T> {
  try {
    const result = await work((await factory.next()).value);
    await factory.next();
    return result;
  } finally {
    await factory.return(undefined);
  }
}

/** Opens the project's own store, for the life of the process. */
async function openStore(reference: Reference): Promise<BaseStore> {
  let made = await load(reference);
  if (typeof made === "function") made = await (made as () => unknown)();
  if (isGenerator(made)) made = (await made.next()).value;
  if (typeof (Object(made) as Json).batch !== "function")
    throw new TypeError(`it gives ${kindOf(made)}, which is not a BaseStore`);
  const store = made as BaseStore;
  if (/^(In)?MemoryStore$/.test(store.constructor.name)) {
    log("warn", "store.path is an InMemoryStore: each worker process has its own, and loses it when it ends");
  }
  await store.start?.();
  return store;
}
