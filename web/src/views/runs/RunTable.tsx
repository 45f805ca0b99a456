import { Activity, Square } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { client } from "../../api/client";
import { useAssistantName } from "../../api/queries";
import { isActive } from "../../api/runs";
import type { RunReport } from "../../api/types";
import { duration, secondsBetween } from "../../lib/format";
import { ConfirmButton } from "../../ui/Dialog";
import { Checkbox } from "../../ui/fields";
import { Empty } from "../../ui/states";
import { Table, type Column } from "../../ui/Table";
import { toast } from "../../ui/Toasts";
import { IdLink, Status, Time } from "../../ui/values";

export function CancelButton({ run }: { run: RunReport }): ReactNode {
  if (!isActive(run.status)) return null;
  const cancel = async (form: FormData): Promise<void> => {
    await client.runs.cancel(run.thread_id, run.run_id, true, form.has("rollback") ? "rollback" : "interrupt");
    toast("Cancelled the run");
  };
  const consequence = (
    <>
      <p>It stops, and the thread keeps the steps that it finished.</p>
      <Checkbox name="rollback">Roll back: also delete the run and its checkpoints</Checkbox>
    </>
  );
  return (
    <ConfirmButton
      icon={Square}
      question="Cancel this run?"
      consequence={consequence}
      confirm="Cancel the run"
      onConfirm={cancel}
    >
      Cancel
    </ConfirmButton>
  );
}

function outcomeOf(run: RunReport): ReactNode {
  if (isActive(run.status)) return <CancelButton run={run} />;
  return <span className="muted">{run.error && `${run.error.error}: ${run.error.message}`}</span>;
}

export function RunTable({ runs, ofThread }: { runs: RunReport[]; ofThread?: boolean }): ReactNode {
  const nameOf = useAssistantName();
  if (runs.length === 0) {
    return (
      <Empty icon={Activity} title="No runs here">
        Start one in the <Link href="/playground">playground</Link>, or <Link href="/runs">see all runs</Link>. A
        stateless run is listed only until it ends.
      </Empty>
    );
  }
  const elsewhere: Column<RunReport>[] = [
    { title: "Assistant", kind: "minor", cell: (run) => nameOf(run.assistant_id) },
    { title: "Thread", kind: "minor", cell: (run) => <IdLink kind="threads" id={run.thread_id} /> },
  ];
  const columns: Column<RunReport>[] = [
    { title: "Run", cell: (run) => <IdLink kind="runs" id={run.run_id} /> },
    { title: "Status", cell: (run) => <Status of={run.status} /> },
    ...(ofThread ? [] : elsewhere),
    { title: "Detail", kind: "minor wide", cell: outcomeOf },
    { title: "Attempts", kind: "minor number", cell: (run) => run.attempt },
    { title: "Took", kind: "minor number", cell: (run) => duration(secondsBetween(run.started_at, run.ended_at)) },
    { title: "Created", kind: "number", cell: (run) => <Time at={run.created_at} /> },
  ];
  return <Table label="Runs" rows={runs} keyOf={(run) => run.run_id} columns={columns} />;
}
