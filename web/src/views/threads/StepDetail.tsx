import type { UseQueryResult } from "@tanstack/react-query";
import { GitFork, Layers } from "lucide-react";
import type { ReactNode } from "react";

import { useAssistantName } from "../../api/queries";
import { continueThread } from "../../api/runs";
import type { State, ThreadRow } from "../../api/types";
import { bytes, duration, moment } from "../../lib/format";
import { asText, isObject } from "../../lib/json";
import { useParameters } from "../../lib/url";
import { Button } from "../../ui/Button";
import { ConfirmButton } from "../../ui/Dialog";
import { Diff } from "../../ui/Diff";
import { Loading, Notice } from "../../ui/states";
import { toast } from "../../ui/Toasts";
import { Facts, Id, IdLink } from "../../ui/values";
import { RestoreButton } from "./integrity";
import { nodeList, type Step } from "./steps";
import { useStateAt } from "./useSteps";

const NOTHING = {};

function Provenance({ step, state }: { step: Step; state: State | undefined }): ReactNode {
  const nameOf = useAssistantName();
  const metadata = state?.metadata ?? {};
  const word = (before: string, key: string): string => (metadata[key] == null ? "" : before + asText(metadata[key]));
  const restore = isObject(metadata.cairn_restore) ? metadata.cairn_restore : undefined;
  const runId = step.run?.run_id ?? asText(metadata.run_id);
  return (
    <Facts
      of={{
        Checkpoint: <Id of={step.checkpoint_id} />,
        Time:
          step.created_at &&
          moment(step.created_at) + (step.seconds === null ? "" : ` · took ${duration(step.seconds)}`),
        Size:
          step.state_bytes !== null &&
          `${bytes(step.state_bytes)} of state${step.stored_bytes === null ? "" : ` · ${bytes(step.stored_bytes)} stored`}`,
        Run: runId && (
          <>
            <IdLink kind="runs" id={runId} />
            {word(" · attempt ", "run_attempt")}
            {Boolean(metadata.assistant_id) &&
              ` · ${nameOf(asText(metadata.assistant_id))}${word(" v", "assistant_version")}`}
          </>
        ),
        Code: [
          word("graph ", "graph_fingerprint").slice(0, 14),
          word("LangGraph ", "langgraph_version"),
          word("Cairn ", "cairn_version"),
        ]
          .filter(Boolean)
          .join(" · "),
        Restored: restore && `${moment(asText(restore.at))}, on ${asText(restore.reason)}`,
        Next: nodeList(state?.next),
      }}
    />
  );
}

interface StepDetailProps {
  thread: ThreadRow;
  namespace: string;
  step: Step;
  state: UseQueryResult<State>;
}

export function StepDetail({ thread, namespace, step, state }: StepDetailProps): ReactNode {
  const [, change] = useParameters();
  const before = useStateAt(thread.thread_id, namespace, step.parent_checkpoint_id);
  const after = state.data?.checkpoint.checkpoint_id === step.checkpoint_id ? state.data : undefined;
  // The tasks that made this step, and those that have begun and made none yet.
  const tasks = [...((step.source === "loop" && before.data?.tasks) || []), ...((step.isHead && after?.tasks) || [])];
  const isBusy = thread.status === "busy";
  const runAgain = async (): Promise<void> => {
    await continueThread(thread, { input: null, checkpointId: step.checkpoint_id });
    change({ checkpoint: null });
    toast("Running again from the checkpoint");
  };
  let diff: ReactNode = <Loading />;
  if (state.error || step.damage) diff = <p className="muted">This checkpoint cannot be read.</p>;
  else if (before.error)
    diff = <p className="muted">The checkpoint before it cannot be read: {before.error.message}</p>;
  else if (after && (before.data || !step.parent_checkpoint_id)) {
    diff = (
      <Diff
        before={before.data?.values ?? NOTHING}
        after={after.values ?? NOTHING}
        same="This step changed nothing in the state."
      />
    );
  }
  return (
    <section className="step-detail stack" aria-label="Selected checkpoint" tabIndex={0}>
      <div className="row">
        <h2 className="clipped grow">{step.label}</h2>
        {namespace === "" && Boolean(after?.next.length) && (
          <ConfirmButton
            icon={GitFork}
            disabled={isBusy}
            question="Run again from this checkpoint?"
            consequence={`The graph goes on with ${nodeList(after?.next)}, on a fork that becomes the thread's head. No checkpoint is deleted, but whatever those nodes do outside the graph happens again.`}
            confirm="Run"
            harmless
            onConfirm={runAgain}
          >
            Run from here
          </ConfirmButton>
        )}
        {namespace === "" && !step.isHead && !step.damage && after && (
          <RestoreButton thread={thread} checkpointId={step.checkpoint_id} />
        )}
      </div>
      {step.damage && <Notice tone="bad">{step.damage}</Notice>}
      <Provenance step={step} state={after} />
      {after?.tasks.map(
        ({ id, name, error }) =>
          error && (
            <Notice key={id} tone="warn">
              Then <code>{name}</code> raised {readableError(error)}
            </Notice>
          ),
      )}
      {tasks.map(
        ({ id, name, checkpoint }) =>
          checkpoint?.checkpoint_ns && (
            <Button
              key={id}
              icon={Layers}
              onClick={() => change({ namespace: checkpoint.checkpoint_ns, checkpoint: null })}
            >
              Open the subgraph {name}
            </Button>
          ),
      )}
      <h3>Changes</h3>
      {diff}
    </section>
  );
}

/** A JavaScript graph's task has its error as JSON. */
function readableError(error: string): string {
  try {
    const { name, message } = JSON.parse(error) as { name: string; message?: string };
    return message === undefined ? error : `${name}: ${message}`;
  } catch {
    return error;
  }
}
