import { useEffect, useRef, useState, type ReactNode } from "react";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";

import type { RunPeriod } from "../../api/types";
import { count, moment } from "../../lib/format";
import { useTheme } from "../../shell/theme";

const HEIGHT = 220;

/** From the bottom of a bar to its top. */
const OUTCOMES = [
  { name: "Succeeded", tone: "good", of: (period: RunPeriod) => period.success },
  { name: "Cancelled", tone: "warn", of: (period: RunPeriod) => period.interrupted },
  { name: "Failed", tone: "bad", of: (period: RunPeriod) => period.error + period.timeout },
  { name: "Not ended", tone: "busy", of: (period: RunPeriod) => period.pending + period.running },
];

export function total(periods: RunPeriod[], ...names: string[]): number {
  const counted = OUTCOMES.filter(({ name }) => names.length === 0 || names.includes(name));
  return periods.reduce((sum, period) => counted.reduce((sum, { of }) => sum + of(period), sum), 0);
}

/** Each series is a running total, and the tallest is painted first. */
function stacked(periods: RunPeriod[]): uPlot.AlignedData {
  const tops = OUTCOMES.map((_, i) =>
    periods.map((period) => total([period], ...OUTCOMES.slice(0, i + 1).map(({ name }) => name))),
  );
  return [periods.map(({ start }) => Date.parse(start) / 1000), ...tops.reverse()];
}

function options(figure: HTMLElement, seconds: number, onPoint: (index: number | null) => void): uPlot.Options {
  // A canvas knows nothing of the theme, so it borrows the colours that the legend was given.
  const style = getComputedStyle(figure);
  const colourOf = (tone: string): string =>
    getComputedStyle(figure.querySelector(`[data-tone=${tone}]`) as Element).backgroundColor;
  const axis = { stroke: style.color, font: `11px ${style.fontFamily}`, ticks: { show: false } };
  const format: Intl.DateTimeFormatOptions =
    seconds > 3600 ? { month: "short", day: "numeric" } : { timeStyle: "short" };
  return {
    width: figure.clientWidth,
    height: HEIGHT,
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    scales: {
      x: { range: (_, min, max) => [min - seconds / 2, max + seconds / 2] },
      y: { range: (_, __, max) => [0, Math.max(4, max * 1.1)] },
    },
    axes: [
      {
        ...axis,
        size: 28,
        space: 90,
        grid: { show: false },
        incrs: seconds > 3600 ? [1, 2, 4, 7, 14].map((days) => days * 86_400) : undefined,
        values: (_, ticks) => ticks.map((tick) => new Date(tick * 1000).toLocaleString(undefined, format)),
      },
      {
        ...axis,
        size: 44,
        grid: { stroke: style.borderTopColor, width: 1 },
        incrs: [1, 10, 100, 1e3, 1e4, 1e5, 1e6].flatMap((power) => [power, 2 * power, 5 * power]),
      },
    ],
    series: [
      {},
      ...OUTCOMES.toReversed().map(({ tone }) => ({
        fill: colourOf(tone),
        width: 0,
        points: { show: false },
        paths: uPlot.paths.bars?.({ size: [0.72, 40] }),
      })),
    ],
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? null)] },
  };
}

/** The legend gives the totals, or the numbers of the period under the pointer. */
export function RunChart({ periods, seconds }: { periods: RunPeriod[]; seconds: number }): ReactNode {
  const figure = useRef<HTMLElement>(null);
  const [pointed, setPointed] = useState<number | null>(null);
  const theme = useTheme();
  useEffect(() => {
    const element = figure.current as HTMLElement;
    const chart = new uPlot(
      options(element, seconds, setPointed),
      stacked(periods),
      element.firstElementChild as HTMLElement,
    );
    const observer = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: HEIGHT }));
    observer.observe(element);
    return () => {
      observer.disconnect();
      chart.destroy();
    };
  }, [periods, seconds, theme]);
  const period = pointed === null ? undefined : periods[pointed];
  return (
    <figure ref={figure} className="chart">
      <div role="img" aria-label="Runs over time by outcome. The legend has the totals." style={{ height: HEIGHT }} />
      <figcaption className="row">
        {OUTCOMES.map(({ name, tone }) => (
          <span key={name}>
            <i data-tone={tone} /> {name} <b>{count(total(period ? [period] : periods, name))}</b>
          </span>
        ))}
        {period && <span>from {moment(period.start)}</span>}
      </figcaption>
    </figure>
  );
}
