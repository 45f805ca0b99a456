import { ChevronLeft, ChevronRight } from "lucide-react";
import type { MouseEvent, ReactNode } from "react";

import { count } from "../lib/format";
import { offsetOf, useParameters } from "../lib/url";
import { Button } from "./Button";

export const PAGE_SIZE = 25;

export interface Column<T> {
  title: string;
  cell: (row: T) => ReactNode;
  /** A wide column takes the room that is left, and a minor one is left out of a narrow window. */
  kind?: "wide" | "minor" | "number" | "minor number" | "minor wide";
}

interface TableProps<T> {
  label: string;
  rows: T[];
  keyOf: (row: T) => string | number;
  columns: Column<T>[];
}

/** A click anywhere in a row follows the row's first link. */
function followRow(event: MouseEvent<HTMLElement>): void {
  if ((event.target as Element).closest("a, button, dialog") || getSelection()?.toString()) return;
  event.currentTarget.querySelector("a")?.click();
}

export function Table<T>({ label, rows, keyOf, columns }: TableProps<T>): ReactNode {
  return (
    <table className="table" aria-label={label}>
      <thead>
        <tr>
          {columns.map(({ title, kind }) => (
            <th key={title} className={kind}>
              {title}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={keyOf(row)} onClick={followRow}>
            {columns.map(({ title, kind, cell }) => (
              <td key={title} className={kind}>
                {cell(row)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

export function useOffset(): number {
  return offsetOf(useParameters()[0].offset);
}

/** Moves the URL's offset. A page with all there is needs no pager. */
export function Pager({ shown, more, size = PAGE_SIZE }: { shown: number; more: boolean; size?: number }): ReactNode {
  const [, change] = useParameters();
  const offset = useOffset();
  if (offset === 0 && !more) return null;
  return (
    <nav className="pager" aria-label="Pages">
      <span>{shown ? `${count(offset + 1)}–${count(offset + shown)}` : "Past the end"}</span>
      <Button
        icon={ChevronLeft}
        label="Previous page"
        disabled={offset === 0}
        onClick={() => change({ offset: Math.max(0, offset - size) })}
      />
      <Button
        icon={ChevronRight}
        label="Next page"
        disabled={!more}
        onClick={() => change({ offset: offset + size })}
      />
    </nav>
  );
}
