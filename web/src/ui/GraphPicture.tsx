import dagre from "@dagrejs/dagre";
import type { AssistantGraph } from "@langchain/langgraph-sdk";
import { useQuery } from "@tanstack/react-query";
import { useEffect, useId, useMemo, useRef, type ReactNode } from "react";

import { client } from "../api/client";
import { clip } from "../lib/format";
import { Loaded } from "./states";

export type NodeState = "running" | "done" | "paused" | "failed";

interface Point {
  x: number;
  y: number;
}

const HEIGHT = 32;
/** The labels are in a fixed-width font. */
const LETTER = 7.2;
const TERMINALS = new Map([
  ["__start__", "start"],
  ["__end__", "end"],
]);

function labelOf(id: string): string {
  const names = id.split(":").map((name) => TERMINALS.get(name) ?? name);
  return clip(names.join(" › "), 44);
}

/** Rounds the corners of a line through the points. */
function curve(points: Point[]): string {
  return points
    .map(({ x, y }, i) => {
      const next = points[i + 1];
      if (i === 0 || !next) return `${i === 0 ? "M" : "L"}${x},${y}`;
      return `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}`;
    })
    .join(" ");
}

interface Layout {
  width: number;
  height: number;
  nodes: (Point & { id: string; width: number })[];
  edges: { path: string; conditional?: boolean }[];
}

function layOut({ nodes, edges }: AssistantGraph): Layout {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ nodesep: 28, ranksep: 38, marginx: 16, marginy: 16 });
  const ids = nodes.map(({ id }) => String(id));
  for (const id of ids) graph.setNode(id, { width: labelOf(id).length * LETTER + 28, height: HEIGHT });
  edges.forEach(({ source, target }, i) => graph.setEdge(source, target, {}, String(i)));
  dagre.layout(graph);
  return {
    ...(graph.graph() as { width: number; height: number }),
    nodes: ids.map((id) => ({ ...(graph.node(id) as Point & { width: number }), id })),
    edges: edges.map(({ source, target, conditional }, i) => ({
      path: curve((graph.edge(source, target, String(i)) as { points: Point[] }).points),
      conditional,
    })),
  };
}

/** Scrolls the picture alone. scrollIntoView would also move a narrow window's page. */
function reveal(picture: HTMLElement | null): void {
  const node = picture?.querySelector("[data-state=running], [data-state=paused], [data-state=failed]");
  if (!picture || !node) return;
  const [frame, box] = [picture.getBoundingClientRect(), node.getBoundingClientRect()];
  picture.scrollBy(
    Math.min(0, box.left - frame.left) || Math.max(0, box.right - frame.right),
    Math.min(0, box.top - HEIGHT - frame.top) || Math.max(0, box.bottom + HEIGHT - frame.bottom),
  );
}

function Drawing({ graph, states }: { graph: AssistantGraph; states?: Map<string, NodeState> }): ReactNode {
  const arrow = useId();
  const { width, height, nodes, edges } = useMemo(() => layOut(graph), [graph]);
  const picture = useRef<HTMLDivElement>(null);
  const lit = JSON.stringify([...(states ?? [])]);
  useEffect(() => reveal(picture.current), [lit]);
  return (
    <div ref={picture} className="graph" role="group" aria-label="Graph" tabIndex={0}>
      <svg viewBox={`0 0 ${width} ${height}`} style={{ maxWidth: width, minWidth: width * 0.7 }}>
        <marker id={arrow} viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto">
          <path d="M0,0L8,4L0,8z" />
        </marker>
        {edges.map(({ path, conditional }, i) => (
          <path key={i} className="edge" d={path} data-conditional={conditional} markerEnd={`url(#${arrow})`} />
        ))}
        {nodes.map(({ id, x, y, width }) => (
          <g key={id} className="node" data-state={states?.get(id)} data-terminal={TERMINALS.has(id)}>
            <title>{states?.has(id) ? `${id}: ${states.get(id)}` : id}</title>
            <rect x={x - width / 2} y={y - HEIGHT / 2} width={width} height={HEIGHT} rx={TERMINALS.has(id) ? 16 : 7} />
            <text x={x} y={y}>
              {labelOf(id)}
            </text>
          </g>
        ))}
      </svg>
    </div>
  );
}

/** An assistant's graph with its subgraphs opened. Their nodes are named parent:child. */
export function GraphPicture({
  assistantId,
  states,
}: {
  assistantId: string;
  states?: Map<string, NodeState>;
}): ReactNode {
  const query = useQuery({
    queryKey: ["graph", assistantId],
    queryFn: () => client.assistants.getGraph(assistantId, { xray: true }),
  });
  return <Loaded query={query}>{(graph) => <Drawing graph={graph} states={states} />}</Loaded>;
}
