import type { ReactNode } from "react";
import { JsonView } from "react-json-view-lite";

import { pretty } from "../lib/json";
import { CopyButton } from "./values";

const STYLE = {
  container: "json-tree",
  basicChildStyle: "json-member",
  childFieldsContainer: "json-members",
  label: "json-key",
  clickableLabel: "json-key",
  stringValue: "json-string",
  numberValue: "json-literal",
  booleanValue: "json-literal",
  nullValue: "json-mark",
  undefinedValue: "json-mark",
  otherValue: "json-mark",
  punctuation: "json-mark",
  expandIcon: "json-toggle",
  collapseIcon: "json-toggle",
  collapsedContent: "json-folded",
};

function startsOpen(level: number, value: unknown): boolean {
  return level === 0 || (level < 4 && !(Array.isArray(value) && value.length > 12));
}

export function Json({ value, label }: { value: unknown; label: string }): ReactNode {
  return (
    <div className="json">
      <CopyButton text={() => pretty(value)} what={label} />
      {typeof value === "object" && value !== null && Object.keys(value).length > 0 ? (
        <JsonView
          data={value}
          style={STYLE}
          shouldExpandNode={startsOpen}
          aria-label={label}
          clickToExpandNode
          compactTopLevel={!Array.isArray(value)}
        />
      ) : (
        <pre>{pretty(value)}</pre>
      )}
    </div>
  );
}
