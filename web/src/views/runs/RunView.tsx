import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { ApiError, client, threadPath } from "../../api/client";
import { checkId, QUICK_POLL, searchRuns, useAssistantName, useWhoami } from "../../api/queries";
import { isActive } from "../../api/runs";
import type { RunReport } from "../../api/types";
import { duration, moment, NONE, secondsBetween, shortId } from "../../lib/format";
import { isEmpty } from "../../lib/json";
import { Json } from "../../ui/Json";
import { Card, View } from "../../ui/layout";
import { Loaded, Notice } from "../../ui/states";
import { Table } from "../../ui/Table";
import { Badge, CopyButton, Facts, Id, IdLink, Status } from "../../ui/values";
import { CancelButton } from "./RunTable";

function Attempts({ run }: { run: RunReport }): ReactNode {
  const attempts = run.setbacks.map(({ attempt, ended_at, error }) => ({
    attempt,
    ended_at: ended_at as string | null,
    outcome: <Badge tone={error ? "warn" : "plain"}>{error ? "Lost" : "Handed over"}</Badge>,
    reason: error?.message ?? "Its server was stopping",
  }));
  if (run.attempt > (attempts.at(-1)?.attempt ?? 0)) {
    const reason = (run.ended_at && run.error?.error) ?? "";
    attempts.push({ attempt: run.attempt, ended_at: run.ended_at, outcome: <Status of={run.status} />, reason });
  }
  if (attempts.length === 0) return <p className="card-body muted">It has not started.</p>;
  return (
    <Table
      label="Attempts"
      rows={attempts}
      keyOf={({ attempt }) => attempt}
      columns={[
        { title: "No.", cell: ({ attempt }) => attempt },
        { title: "Outcome", cell: ({ outcome }) => outcome },
        { title: "Cause", kind: "wide", cell: ({ reason }) => <div className="wrapped">{reason}</div> },
        { title: "Ended", kind: "minor number", cell: ({ ended_at }) => (ended_at ? moment(ended_at) : NONE) },
      ]}
    />
  );
}

function RunRequest({ run }: { run: RunReport }): ReactNode {
  const query = useQuery({
    queryKey: ["run", run.run_id, "request"],
    queryFn: () => client.runs.get(run.thread_id, run.run_id),
  });
  return (
    <Loaded query={query}>
      {({ kwargs, metadata, multitask_strategy }) => {
        const fields = Object.entries({ ...kwargs, multitask_strategy, metadata });
        return <Json value={Object.fromEntries(fields.filter(([, value]) => !isEmpty(value)))} label="request" />;
      }}
    </Loaded>
  );
}

/** A traceback ends in what went wrong. */
function showEnd(element: HTMLElement | null): void {
  element?.scrollTo(0, element.scrollHeight);
}

function Report({ run }: { run: RunReport }): ReactNode {
  const nameOf = useAssistantName();
  const isAdmin = useWhoami().data?.admin;
  const { error: failure, traceback, checkpoint_id: checkpoint } = run;
  const cronId = run.metadata.cron_id;
  return (
    <>
      {failure && run.ended_at && (
        <Notice tone={run.status === "interrupted" ? "warn" : "bad"}>
          <strong>{failure.error}</strong> {failure.message}
          {run.status === "error" && !isAdmin && <p>Only an admin sees tracebacks.</p>}
        </Notice>
      )}
      <div className="columns">
        <Card title="Summary">
          <Facts
            of={{
              Id: <Id of={run.run_id} />,
              Thread: <IdLink kind="threads" id={run.thread_id} />,
              Assistant: <Link href={`/assistants/${run.assistant_id}`}>{nameOf(run.assistant_id)}</Link>,
              Cron: typeof cronId === "string" && <IdLink kind="crons" id={cronId} />,
              Created: moment(run.created_at),
              Due: !run.started_at && moment(run.due_at),
              Waited: run.started_at && duration(secondsBetween(run.due_at, run.started_at)),
              Took: run.started_at && run.ended_at && duration(secondsBetween(run.started_at, run.ended_at)),
              "Ended at": checkpoint && (
                <Link href={threadPath(run.thread_id, `?${new URLSearchParams({ checkpoint })}`)}>
                  checkpoint {shortId(checkpoint)}
                </Link>
              ),
            }}
          />
        </Card>
        <Card title="Attempts" flush>
          <Attempts run={run} />
        </Card>
      </div>
      {traceback && (
        <Card title="Traceback" aside={<CopyButton text={() => traceback} what="traceback" />}>
          <pre className="traceback" tabIndex={0} ref={showEnd}>
            {traceback}
          </pre>
        </Card>
      )}
      <Card title="Request">
        <RunRequest run={run} />
      </Card>
    </>
  );
}

export function RunView({ id }: { id: string }): ReactNode {
  const query = useQuery({
    queryKey: ["run", id],
    queryFn: async () => {
      checkId(id, "run");
      const [run] = (await searchRuns({ run_id: id })).items;
      if (!run)
        throw new ApiError(404, `There is no run ${id}. It may have been rolled back, or deleted with its thread.`);
      return run;
    },
    refetchInterval: ({ state }) =>
      !state.error && state.data !== undefined && isActive(state.data.status) && QUICK_POLL,
  });
  const run = query.isSuccess ? query.data : undefined;
  return (
    <View
      parent="Runs"
      title={`Run ${shortId(id)}`}
      badge={run && <Status of={run.status} />}
      actions={run && <CancelButton run={run} />}
    >
      <Loaded query={query}>{(run) => <Report run={run} />}</Loaded>
    </View>
  );
}
