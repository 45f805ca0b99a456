import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { hasStatus, request } from "../../api/client";
import { POLL, searchRuns, useAssistantName } from "../../api/queries";
import type { Readiness, Schemas, Stats, StorageStats } from "../../api/types";
import { bytes, count, duration, plural } from "../../lib/format";
import { isObject } from "../../lib/json";
import { Card } from "../../ui/layout";
import { Loaded } from "../../ui/states";
import { Table } from "../../ui/Table";
import { Badge, Status, Time } from "../../ui/values";

/** A server that is not ready says why in the same form. */
async function readReadiness(): Promise<Readiness> {
  try {
    return await request("GET", "/ready");
  } catch (error) {
    if (hasStatus(error, 503) && isObject(error.body) && error.body.services) return error.body as unknown as Readiness;
    throw error;
  }
}

export function HealthCard(): ReactNode {
  const query = useQuery({ queryKey: ["ready"], queryFn: readReadiness, refetchInterval: POLL });
  const { data: info } = useQuery({ queryKey: ["info"], queryFn: () => request<Schemas["Info"]>("GET", "/info") });
  return (
    <Card title="Health" aside={info && <small>Cairn {info.version}</small>} flush>
      <Loaded query={query}>
        {({ services, draining }) => (
          <Table
            label="Services"
            rows={Object.entries(services)}
            keyOf={([name]) => name}
            columns={[
              {
                title: "Service",
                kind: "wide",
                cell: ([name, { error }]) => (
                  <>
                    {name} <small>{error}</small>
                  </>
                ),
              },
              {
                title: "State",
                cell: ([name, { ok }]) =>
                  ok ? (
                    <Status of={draining && name === "workers" ? "draining" : "ready"} />
                  ) : (
                    <Badge tone="bad">Down</Badge>
                  ),
              },
              { title: "Latency", kind: "number", cell: ([, { latency_ms }]) => duration(latency_ms / 1000) },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

export function WorkersCard({ workers }: { workers: Stats["workers"] }): ReactNode {
  return (
    <Card title="Workers" aside={<small>of this replica</small>} flush>
      {workers?.length ? (
        <Table
          label="Workers"
          rows={workers}
          keyOf={({ pid }) => pid}
          columns={[
            { title: "Process", kind: "wide", cell: ({ pid }) => <code>{pid}</code> },
            { title: "State", cell: ({ state }) => <Status of={state} /> },
            { title: "Calls", kind: "number", cell: ({ calls }) => calls },
            { title: "Memory", kind: "number", cell: ({ resident_bytes }) => bytes(resident_bytes || null) },
          ]}
        />
      ) : (
        <p className="card-body muted">
          {workers ? "None is running. One starts when there is work." : "Only an admin sees the workers."}
        </p>
      )}
    </Card>
  );
}

function Savings({ stats, threads }: { stats: StorageStats; threads: number }): ReactNode {
  const { stored_bytes: stored, whole_bytes: whole } = stats;
  if (stored === 0)
    return <p className="muted">Nothing has been measured. Run a graph to see what its checkpoints take.</p>;
  const saved = Math.max(0, 1 - stored / whole);
  return (
    <>
      <div className="figure">
        <strong>{bytes(stored)}</strong> <span className="muted">instead of {bytes(whole)}</span>
      </div>
      <div className="meter">
        <div style={{ width: `${(1 - saved) * 100}%` }} />
      </div>
      <small>
        Deltas and compression saved {Math.floor(saved * 1000) / 10}% over {plural(stats.checkpoints, "checkpoint")} in{" "}
        {stats.threads < threads
          ? `the latest ${count(stats.threads)} of ${count(threads)} threads`
          : plural(stats.threads, "thread")}
        .
      </small>
    </>
  );
}

export function StorageCard({ threads }: { threads: number }): ReactNode {
  const query = useQuery({
    queryKey: ["storage"],
    queryFn: () => request<StorageStats>("GET", "/stats/storage"),
    staleTime: 60_000,
  });
  return (
    <Card title="Storage">
      <Loaded query={query}>{(stats) => <Savings stats={stats} threads={threads} />}</Loaded>
    </Card>
  );
}

export function FailuresCard(): ReactNode {
  const nameOf = useAssistantName();
  const query = useQuery({
    queryKey: ["runs", "failed"],
    queryFn: () => searchRuns({ status: "error", limit: 5 }),
    refetchInterval: 3 * POLL,
  });
  return (
    <Card title="Latest failures" aside={<Link href="/runs?status=error">See all</Link>} flush>
      <Loaded query={query}>
        {({ items }) =>
          items.length === 0 ? (
            <p className="card-body muted">No run has failed.</p>
          ) : (
            <Table
              label="Failed runs"
              rows={items}
              keyOf={(run) => run.run_id}
              columns={[
                {
                  title: "Error",
                  kind: "wide",
                  cell: ({ run_id, error }) => (
                    <>
                      <Link href={`/runs/${run_id}`}>{error?.error ?? "Error"}</Link>{" "}
                      <span className="muted">{error?.message}</span>
                    </>
                  ),
                },
                { title: "Assistant", kind: "minor", cell: (run) => nameOf(run.assistant_id) },
                { title: "Created", kind: "number", cell: (run) => <Time at={run.created_at} /> },
              ]}
            />
          )
        }
      </Loaded>
    </Card>
  );
}
