// What is known of a run from the events that it has streamed so far.
import type { State, ThreadRow } from "../../api/types";
import { asText, isEmpty, isObject, type JsonObject } from "../../lib/json";
import { messagesIn, textOf } from "../../lib/messages";
import type { NodeState } from "../../ui/GraphPicture";

export interface Task {
  id: string;
  /** With the subgraphs that it is in, as the graph's picture names it. */
  node: string;
  state: NodeState;
  startedAt: number;
  seconds?: number;
}

export interface Progress {
  values?: unknown;
  /** Messages that are being written, and that the state does not have yet. */
  drafts: JsonObject[];
  tasks: Task[];
  error?: Error;
}

export const NO_PROGRESS: Progress = { drafts: [], tasks: [] };

function withChunk(drafts: JsonObject[], chunk: JsonObject): JsonObject[] {
  const at = drafts.findIndex((draft) => draft.id === chunk.id);
  const content = asText(drafts[at]?.content) + textOf(chunk.content);
  if (content === "" || chunk.type === "tool") return drafts;
  const draft = { id: chunk.id, type: chunk.type, name: chunk.name, content };
  return at < 0 ? [...drafts, draft] : drafts.with(at, draft);
}

function withTask(tasks: Task[], namespace: string[], event: JsonObject, now: number): Task[] {
  const id = asText(event.id);
  if (!("result" in event || "error" in event)) {
    const path = namespace.map((part) => part.split(":")[0] ?? "").filter((name) => !/^\d+$/.test(name));
    return [
      ...tasks.filter((task) => task.id !== id),
      { id, node: [...path, asText(event.name)].join(":"), state: "running", startedAt: now },
    ];
  }
  const state = !isEmpty(event.interrupts) ? "paused" : event.error ? "failed" : "done";
  return tasks.map((task) => (task.id === id ? { ...task, state, seconds: (now - task.startedAt) / 1000 } : task));
}

export function advance(progress: Progress, { event, data }: { event: string; data: unknown }, now: number): Progress {
  const [kind, ...namespace] = event.split("|");
  if (kind === "messages" && Array.isArray(data) && isObject(data[0])) {
    const chunk = data[0];
    const isStored = messagesIn(progress.values).some((message) => isObject(message) && message.id === chunk.id);
    return isStored ? progress : { ...progress, drafts: withChunk(progress.drafts, chunk) };
  }
  if (!isObject(data)) return progress;
  switch (kind) {
    case "values":
      return namespace.length > 0 || "__interrupt__" in data ? progress : { ...progress, values: data, drafts: [] };
    case "tasks":
      return { ...progress, tasks: withTask(progress.tasks, namespace, data, now) };
    case "metadata": // a new attempt writes its unfinished messages again
      return { ...progress, drafts: [] };
    case "error":
      return { ...progress, error: new Error(`${asText(data.error)}: ${asText(data.message)}`) };
    default:
      return progress;
  }
}

const NEXT_NODES: Partial<Record<ThreadRow["status"], NodeState>> = { busy: "running", interrupted: "paused" };

/** Where a thread stands, for when its run was not streamed here. */
export function standing(status: ThreadRow["status"] | undefined, head: State | undefined): Map<string, NodeState> {
  const state = status && NEXT_NODES[status];
  if (state) return new Map(head?.next.map((node) => [node, state]));
  return new Map(
    status === "error" ? head?.tasks.filter(({ error }) => error).map(({ name }) => [name, "failed"]) : [],
  );
}

/** The latest state of each node. Of tasks that run side by side, one that is running or has failed counts. */
export function nodeStates(tasks: Task[]): Map<string, NodeState> {
  const notable = tasks.filter(({ state }) => state === "running" || state === "failed");
  return new Map([...tasks, ...notable].map(({ node, state }) => [node, state]));
}
