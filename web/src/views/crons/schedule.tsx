import { keepPreviousData, useQuery } from "@tanstack/react-query";
import cronstrue from "cronstrue";
import type { ReactNode } from "react";

import { request } from "../../api/client";
import type { Schemas } from "../../api/types";
import { plural } from "../../lib/format";
import { Time } from "../../ui/values";

const UNITS = { h: "hour", m: "minute", s: "second" };

function intervalInWords(interval: string): string {
  if (!/^(\d+(\.\d+)?[hms])+$/.test(interval)) return "";
  const parts = Array.from(interval.matchAll(/([\d.]+)([hms])/g), ([, number, unit]) =>
    plural(Number(number), UNITS[unit as keyof typeof UNITS]),
  );
  return `Every ${parts.join(" and ").replace(/^1 (\w+)$/, "$1")}`;
}

/** Empty if the schedule makes no sense. */
export function inWords(schedule: string): string {
  const [first, ...rest] = schedule.trim().split(/\s+/);
  if (first === "@every") return intervalInWords(rest.join(""));
  try {
    // The server takes either day field to be enough when both are restricted.
    return cronstrue.toString(schedule, { use24HourTimeFormat: true, logicalAndDayFields: false });
  } catch {
    return "";
  }
}

interface FiringsProps {
  schedule: string;
  timezone: string;
  /** A saved cron's next tick, which the server has planned already. */
  first?: string;
  end?: string | null;
  limit: number;
}

/** The server works these out, so that they are right when clocks change. */
export function Firings({ schedule, timezone, first, end, limit }: FiringsProps): ReactNode {
  const { data, error } = useQuery({
    queryKey: ["firings", schedule, timezone, first, limit],
    queryFn: async () => {
      const { ticks } = await request<Schemas["SchedulePreview"]>("POST", "/runs/crons/preview", {
        schedule,
        timezone,
        after: first,
        limit,
      });
      return { ticks: (first ? [first, ...ticks] : ticks).slice(0, limit), timeZone: timezone || "UTC" };
    },
    placeholderData: keepPreviousData,
  });
  if (error) return <p className="problem">{error.message}</p>;
  const ticks = data?.ticks.filter((tick) => !end || Date.parse(tick) <= Date.parse(end));
  return (
    <ol className="firings" aria-label="Next firings">
      {ticks?.map((tick) => (
        <li key={tick}>
          {inZone(tick, data?.timeZone)}
          <small>
            <Time at={tick} />
          </small>
        </li>
      ))}
    </ol>
  );
}

function inZone(tick: string, timeZone: string | undefined): string {
  try {
    return new Date(tick).toLocaleString(undefined, { dateStyle: "full", timeStyle: "long", timeZone });
  } catch {
    return tick; // the server knows a zone that this browser does not
  }
}
