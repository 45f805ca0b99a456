// Turns a thread's checkpoints into the rows of a tree, drawn in lanes as a commit graph is.
import type { Outline, RunReport } from "../../api/types";
import { secondsBetween } from "../../lib/format";

export interface Step extends Outline {
  /** What made this checkpoint. */
  label: string;
  seconds: number | null;
  run?: RunReport;
  isHead: boolean;
  /** The head and its ancestors have lane 0. */
  lane: number;
  /** The lanes that come from its children, and those that pass by. */
  incoming: number[];
  passing: number[];
}

const SOURCES = new Map([
  ["input", "Input"],
  ["update", "State edited"],
  ["fork", "Fork"],
]);

/** Names each node once, however many tasks it has. */
export function nodeList(tasks: string[] = []): string {
  const nodes = tasks.map((node) => (node === "__start__" ? "Start" : node));
  const named = [...new Set(nodes)].map((node) => {
    const times = nodes.filter((other) => other === node).length;
    return times > 1 ? `${node} ×${times}` : node;
  });
  return named.join(", ");
}

function labelOf({ source, damage }: Outline, parent: Outline | undefined): string {
  if (damage && !source) return "Unreadable";
  return SOURCES.get(source ?? "") ?? (nodeList(parent?.next) || "Step");
}

/** A step that follows a pause began when its run did, not when its parent was stored. */
function secondsOf(outline: Outline, parent: Outline | undefined, run: RunReport | undefined): number | null {
  if (outline.source !== "loop" || !parent) return null;
  return secondsBetween(parent.run_id === outline.run_id ? parent.created_at : run?.started_at, outline.created_at);
}

/** Newest first, and every child above its parent, wherever a restore or a slow clock has put it. */
function treeOrder(outlines: Outline[], parentOf: (child: Outline) => Outline | undefined): Outline[] {
  const timeOf = ({ created_at }: Outline): number => (created_at ? Date.parse(created_at) : 0);
  const placed = new Set<Outline>();
  for (const outline of outlines.toReversed().sort((a, b) => timeOf(a) - timeOf(b))) {
    const chain = new Set<Outline>();
    for (let at = outline as Outline | undefined; at && !placed.has(at) && !chain.has(at); at = parentOf(at))
      chain.add(at);
    for (const ancestor of [...chain].reverse()) placed.add(ancestor);
  }
  return [...placed].reverse();
}

/** The outlines come as the server lists them, with the head first. */
export function stepsOf(outlines: Outline[], runs: RunReport[]): Step[] {
  const byId = new Map(outlines.map((outline) => [outline.checkpoint_id, outline]));
  const runById = new Map(runs.map((run) => [run.run_id, run]));
  const parentOf = (child: Outline): Outline | undefined => byId.get(child.parent_checkpoint_id ?? "");
  const current = new Set<Outline>();
  for (let at = outlines[0]; at && !current.has(at); at = parentOf(at)) current.add(at);

  /** The checkpoint that each lane leads down to. */
  const lanes: (string | null)[] = [null];
  return treeOrder(outlines, parentOf).map((outline) => {
    const busy = [...lanes.keys()].filter((lane) => lanes[lane]);
    const incoming = busy.filter((lane) => lanes[lane] === outline.checkpoint_id);
    const passing = busy.filter((lane) => !incoming.includes(lane));
    const free = lanes.indexOf(null, 1);
    const lane = current.has(outline) ? 0 : (incoming[0] ?? (free < 0 ? lanes.length : free));
    for (const ended of incoming) lanes[ended] = null;
    lanes[lane] = outline.parent_checkpoint_id;
    const [parent, run] = [parentOf(outline), runById.get(outline.run_id ?? "")];
    const [label, seconds] = [labelOf(outline, parent), secondsOf(outline, parent, run)];
    return { ...outline, label, seconds, run, isHead: outline === outlines[0], lane, incoming, passing };
  });
}
