import { defaultRangeExtractor, useVirtualizer } from "@tanstack/react-virtual";
import { useEffect, useRef, type KeyboardEvent, type ReactNode } from "react";

import { bytes, duration } from "../../lib/format";
import { Badge } from "../../ui/values";
import type { Step } from "./steps";

const ROW = 30;
const MOST_LANES = 8;

function xOf(lane: number): number {
  return 8 + 12 * Math.min(lane, MOST_LANES - 1);
}

function Lanes({ step, lanes }: { step: Step; lanes: number }): ReactNode {
  const [x, y] = [xOf(step.lane), ROW / 2];
  const lines = [
    ...step.passing.map((lane) => [lane, `M${xOf(lane)},0V${ROW}`] as const),
    ...step.incoming.map((lane) => [lane, `M${xOf(lane)},0Q${xOf(lane)},${y} ${x},${y}`] as const),
    ...(step.parent_checkpoint_id ? [[step.lane, `M${x},${y}V${ROW}`] as const] : []),
  ];
  return (
    <svg className="lanes" width={xOf(lanes - 1) + 8} height={ROW} aria-hidden>
      {lines.map(([lane, path]) => (
        <path key={path + lane} d={path} data-current={lane === 0} />
      ))}
      <circle cx={x} cy={y} r={3.5} data-current={step.lane === 0} data-hollow={step.source !== "loop"} />
    </svg>
  );
}

interface TimelineProps {
  steps: Step[];
  selected: Step | undefined;
  damaged: Set<string>;
  onSelect: (step: Step) => void;
  loadOlder?: () => void;
}

export function Timeline({ steps, selected, damaged, onSelect, loadOlder }: TimelineProps): ReactNode {
  const scroller = useRef<HTMLDivElement>(null);
  const at = selected ? steps.indexOf(selected) : -1;
  const list = useVirtualizer({
    count: steps.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW,
    overscan: 8,
    useFlushSync: false,
    // The selected row is always drawn, because a screen reader is pointed at it.
    rangeExtractor: (range) => [...new Set([...defaultRangeExtractor(range), Math.max(at, 0)])].sort((a, b) => a - b),
  });
  const rows = list.getVirtualItems();
  const isNearEnd = (list.range?.endIndex ?? 0) > steps.length - 50;
  const lanes = steps.reduce((most, step) => Math.max(most, step.lane + 1), 1);
  useEffect(() => {
    if (isNearEnd) loadOlder?.();
  }, [isNearEnd, loadOlder]);
  useEffect(() => {
    if (at >= 0) list.scrollToIndex(at);
  }, [at, list]);

  const onKeyDown = (event: KeyboardEvent): void => {
    const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
    const move = moves[event.key as keyof typeof moves];
    const step = move && steps[Math.max(0, Math.min(at + move, steps.length - 1))];
    if (!step) return;
    event.preventDefault();
    onSelect(step);
  };
  return (
    <div
      ref={scroller}
      className="timeline"
      role="listbox"
      aria-label="Checkpoints"
      aria-activedescendant={at < 0 ? undefined : `step-${at}`}
      tabIndex={0}
      onKeyDown={onKeyDown}
    >
      <div className="virtual" style={{ height: list.getTotalSize() }}>
        {rows.map(({ index, start }) => {
          const step = steps[index] as Step;
          return (
            <div
              key={step.checkpoint_id}
              id={`step-${index}`}
              role="option"
              aria-selected={index === at}
              aria-posinset={index + 1}
              aria-setsize={steps.length}
              data-current={step.lane === 0}
              style={{ translate: `0 ${start}px`, height: ROW }}
              onClick={() => onSelect(step)}
            >
              <Lanes step={step} lanes={lanes} />
              <small className="step-number">{step.step}</small>
              <span className="clipped">{step.label}</span>
              {step.isHead && <Badge tone="good">Head</Badge>}
              {(step.damage || damaged.has(step.checkpoint_id)) && <Badge tone="bad">Damaged</Badge>}
              {step.failed && <Badge tone="bad">Then failed</Badge>}
              {step.interrupted && <Badge tone="warn">Then paused</Badge>}
              <small className="step-seconds">{step.seconds !== null && duration(step.seconds)}</small>
              <small className="step-bytes">{step.stored_bytes !== null && `+${bytes(step.stored_bytes)}`}</small>
            </div>
          );
        })}
      </div>
    </div>
  );
}
