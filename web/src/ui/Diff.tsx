import { structuredPatch } from "diff";
import { useMemo, useState, type ReactNode } from "react";

import { clip, plural } from "../lib/format";
import { isEmpty, isObject, pretty, sameJson, type JsonObject } from "../lib/json";
import { Button } from "./Button";

const FIRST_LINES = 200;
const KINDS: Record<string, string> = { "+": "added", "-": "removed", "@": "gap" };

interface Change {
  key: string;
  note: string;
  lines: string[];
}

/** A stored message is mostly empty fields, which would bury what it says. */
function withoutBlanks(item: unknown): unknown {
  if (!isObject(item) || !("content" in item && "type" in item)) return item;
  return Object.fromEntries(Object.entries(item).filter(([, value]) => !isEmpty(value)));
}

function lineDiff(before: string, after: string): string[] {
  const [from, to] = [before && `${before}\n`, after && `${after}\n`];
  const patch = structuredPatch("", "", from, to, "", "", { context: 2, timeout: 500 });
  if (patch) return patch.hunks.flatMap((hunk, i) => (i > 0 ? ["@", ...hunk.lines] : hunk.lines));
  return [...before.split("\n").map((line) => `-${line}`), ...after.split("\n").map((line) => `+${line}`)];
}

function changeOf(key: string, before: unknown, after: unknown): Change {
  if (!Array.isArray(after) || !Array.isArray(before ?? [])) {
    const spelt = (value: unknown): string =>
      typeof value === "string" && value.includes("\n") ? value : pretty(value);
    return { key, note: "", lines: lineDiff(spelt(before), spelt(after)) };
  }
  const earlier = (before ?? []) as unknown[];
  let same = 0;
  while (same < earlier.length && sameJson(earlier[same], after[same])) same++;
  const rest = (list: unknown[]): string => list.slice(same).map(withoutBlanks).map(pretty).join("\n");
  const note = same > 0 ? `after ${plural(same, "unchanged item")}` : "";
  const lines = lineDiff(rest(earlier), rest(after));
  return { key, note, lines: lines.length > 0 ? lines : lineDiff(pretty(before), pretty(after)) };
}

function changesOf(before: unknown, after: unknown): Change[] {
  const [a, b] = [before, after].map((side) => (isObject(side) ? side : { value: side })) as [JsonObject, JsonObject];
  const keys = [...new Set([...Object.keys(b), ...Object.keys(a)])];
  return keys.filter((key) => !sameJson(a[key], b[key])).map((key) => changeOf(key, a[key], b[key]));
}

function ChangedKey({ change }: { change: Change }): ReactNode {
  const [whole, setWhole] = useState(false);
  const lines = whole ? change.lines : change.lines.slice(0, FIRST_LINES).map((line) => clip(line, 600));
  const clipped = !whole && (change.lines.length > FIRST_LINES || change.lines.some((line) => line.length > 600));
  return (
    <div className="diff">
      <header>
        <code>{change.key}</code> <small>{change.note}</small>
      </header>
      {lines.map((line, i) => (
        <div key={i} className="diff-line" data-kind={KINDS[line.charAt(0)]}>
          <span>{line === "@" ? "⋯" : line.charAt(0)}</span>
          <span>{line.slice(1)}</span>
        </div>
      ))}
      {clipped && (
        <Button tone="quiet" onClick={() => setWhole(true)}>
          Show all of it
        </Button>
      )}
    </div>
  );
}

/** What differs between two objects, key by key. */
export function Diff({ before, after, same }: { before: unknown; after: unknown; same: string }): ReactNode {
  const changes = useMemo(() => changesOf(before, after), [before, after]);
  if (changes.length === 0) return <p className="muted">{same}</p>;
  return changes.map((change) => <ChangedKey key={change.key} change={change} />);
}
