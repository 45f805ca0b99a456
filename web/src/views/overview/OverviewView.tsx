import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Activity } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { request } from "../../api/client";
import { POLL } from "../../api/queries";
import type { Stats } from "../../api/types";
import { count, duration, plural } from "../../lib/format";
import { useParameters } from "../../lib/url";
import { Card, Choice, View } from "../../ui/layout";
import { Empty, Loaded } from "../../ui/states";
import { FailuresCard, HealthCard, StorageCard, WorkersCard } from "./cards";
import { RunChart, total } from "./RunChart";

const RANGES = {
  hour: { seconds: 60, periods: 60 },
  day: { seconds: 1800, periods: 48 },
  week: { seconds: 14_400, periods: 42 },
  month: { seconds: 86_400, periods: 30 },
};
const RANGE_NAMES = { hour: "1 hour", day: "24 hours", week: "7 days", month: "30 days" };

function Tile({
  name,
  value,
  href,
  children,
}: {
  name: string;
  value: string;
  href: string;
  children: ReactNode;
}): ReactNode {
  return (
    <Link href={href} className="card tile figure">
      <span>{name}</span>
      <strong>{value}</strong>
      <small>{children}</small>
    </Link>
  );
}

function threadCount({ threads }: Stats): number {
  return Object.values(threads).reduce((sum, number) => sum + number, 0);
}

function Tiles({ stats }: { stats: Stats }): ReactNode {
  const { runs, queue, threads } = stats;
  const [failed, ended] = [total(runs.periods, "Failed"), total(runs.periods, "Succeeded", "Failed")];
  const wait = queue.longest_wait_seconds;
  return (
    <div className="tiles">
      <Tile name="Runs" value={count(total(runs.periods))} href="/runs">
        {failed > 0 ? `${count(failed)} failed (${((100 * failed) / ended).toFixed(1)}%)` : "None failed"}
      </Tile>
      <Tile name="Median run" value={duration(runs.median_seconds)} href="/runs?status=success">
        {runs.p95_seconds === null ? "None has succeeded" : `95% within ${duration(runs.p95_seconds)}`}
      </Tile>
      <Tile name="In the queue" value={count(queue.waiting)} href="/runs?status=pending">
        {count(queue.running)} running ·{" "}
        {wait === null ? `${count(queue.scheduled)} scheduled` : `oldest ${duration(wait)}`}
      </Tile>
      <Tile name="Waiting for a person" value={count(threads.interrupted)} href="/inbox">
        of {plural(threadCount(stats), "thread")}
      </Tile>
    </div>
  );
}

export function OverviewView(): ReactNode {
  const [{ range: chosen = "" }, change] = useParameters();
  const range = Object.hasOwn(RANGES, chosen) ? (chosen as keyof typeof RANGES) : "day";
  const { seconds, periods } = RANGES[range];
  const query = useQuery({
    queryKey: ["stats", range],
    queryFn: async () => ({
      ...(await request<Stats>("GET", `/stats?period_seconds=${seconds}&periods=${periods}`)),
      seconds,
    }),
    placeholderData: keepPreviousData,
    // A longer range costs the database more, and changes less.
    refetchInterval: seconds > 3600 ? 12 * POLL : 2 * POLL,
  });
  const stats = query.data;
  return (
    <View
      title="Overview"
      actions={<Choice label="Range" options={RANGE_NAMES} value={range} onChange={(range) => change({ range })} />}
    >
      <Loaded query={query}>
        {(stats) => (
          <>
            <Tiles stats={stats} />
            <Card title="Runs by outcome">
              {total(stats.runs.periods) > 0 ? (
                <RunChart periods={stats.runs.periods} seconds={stats.seconds} />
              ) : (
                <Empty icon={Activity} title="No runs in this range">
                  Start one in the <Link href="/playground">playground</Link>, or choose a longer range.
                </Empty>
              )}
            </Card>
          </>
        )}
      </Loaded>
      <div className="columns">
        <HealthCard />
        {stats && <WorkersCard workers={stats.workers} />}
        {stats && <StorageCard threads={threadCount(stats)} />}
      </div>
      <FailuresCard />
    </View>
  );
}
