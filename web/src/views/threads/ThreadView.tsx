import type { UseQueryResult } from "@tanstack/react-query";
import { Braces, GitCommitVertical, ShieldAlert } from "lucide-react";
import { useMemo, useState, type ReactNode } from "react";
import { Link } from "wouter";

import { hasStatus } from "../../api/client";
import { useHeadState, useThread } from "../../api/queries";
import { continueThread } from "../../api/runs";
import type { State, ThreadRow } from "../../api/types";
import { count, shortId } from "../../lib/format";
import { isEmpty } from "../../lib/json";
import { messagesIn, type Message } from "../../lib/messages";
import { useParameters } from "../../lib/url";
import { Button } from "../../ui/Button";
import { Conversation } from "../../ui/Conversation";
import { Json } from "../../ui/Json";
import { Choice, View } from "../../ui/layout";
import { Empty, ErrorNotice, Loaded, Loading, Notice } from "../../ui/states";
import { Status } from "../../ui/values";
import { Questions } from "../inbox/Questions";
import { RunTable } from "../runs/RunTable";
import { EditMessageDialog } from "./editing";
import { RestoreButton, useVerdict } from "./integrity";
import { StepDetail } from "./StepDetail";
import { ThreadActions } from "./ThreadActions";
import { ThreadDetails } from "./ThreadDetails";
import { Timeline } from "./Timeline";
import { threadTitle } from "./title";
import { useStateAt, useSteps, useThreadRuns } from "./useSteps";

interface StateProps {
  thread: ThreadRow;
  state: UseQueryResult<State>;
  /** Whether this is the thread's present state, and whether it is a subgraph's. */
  isHead: boolean;
  namespace: string;
}

function StateTab({ thread, state, isHead, namespace, asChat }: StateProps & { asChat: boolean }): ReactNode {
  const [editing, setEditing] = useState<Message>();
  if (state.error?.message.includes("stored state is damaged")) {
    return (
      <Empty icon={ShieldAlert} title="This thread is damaged" action={isHead && <RestoreButton thread={thread} />}>
        <code>{state.error.message}</code>
        <br />
        Verify lists the damage. Restore goes back to {isHead ? "the newest" : "a"} checkpoint that is intact, and
        deletes nothing.
      </Empty>
    );
  }
  const show = (data: State): ReactNode => {
    if (isEmpty(data.values)) {
      return (
        <Empty icon={Braces} title="The state is empty">
          Pick a later checkpoint, or run a graph on this thread.
        </Empty>
      );
    }
    if (!asChat) {
      return (
        <div className="scroll">
          <Json value={data.values} label="state" />
        </div>
      );
    }
    const canEdit = namespace === "" && thread.status !== "busy";
    return (
      <>
        <Conversation stored={messagesIn(data.values)} onEdit={canEdit ? setEditing : undefined} />
        {editing && (
          <EditMessageDialog thread={thread} state={data} message={editing} onClose={() => setEditing(undefined)} />
        )}
      </>
    );
  };
  return <Loaded query={state}>{show}</Loaded>;
}

function ThreadContent(props: StateProps & { isDamaged: boolean }): ReactNode {
  const { thread, state, isHead } = props;
  const [{ tab: chosen }, change] = useParameters();
  const runs = useThreadRuns(thread);
  const hasChat = messagesIn(state.data?.values).length > 0;
  const tabs = { ...(hasChat && { conversation: "Conversation" }), state: "State", runs: "Runs", details: "Details" };
  const tab = chosen && Object.hasOwn(tabs, chosen) ? chosen : hasChat ? "conversation" : "state";
  const failed = runs.data?.find((run) => run.status === "error" || run.status === "timeout");
  return (
    <div className="pane">
      <header>
        <Choice<string> label="Show" options={tabs} value={tab} onChange={(tab) => change({ tab }, true)} />
        {!isHead && (
          <div className="row">
            <small>{props.namespace ? "In a subgraph" : "At an earlier checkpoint"}</small>
            <Button onClick={() => change({ checkpoint: null, namespace: null })}>Back to the head</Button>
          </div>
        )}
      </header>
      {isHead && props.isDamaged && state.isSuccess && (
        <Notice tone="bad" action={<RestoreButton thread={thread} />}>
          <strong>This thread is damaged.</strong> This is the state that its last run left, but its head cannot be
          read, so it cannot run on.
        </Notice>
      )}
      {isHead && thread.status === "error" && thread.error && (
        <Notice tone="bad" action={failed && <Link href={`/runs/${failed.run_id}`}>See the run</Link>}>
          <strong>{thread.error.error}</strong> {thread.error.message}
        </Notice>
      )}
      {(tab === "conversation" || tab === "state") && <StateTab {...props} asChat={tab === "conversation"} />}
      {tab === "runs" && (
        <div className="scroll">
          <Loaded query={runs}>{(items) => <RunTable runs={items} ofThread />}</Loaded>
          {runs.data?.length === 200 && <Link href={`/runs?q=${thread.thread_id}&offset=200`}>Older runs</Link>}
        </div>
      )}
      {tab === "details" && (
        <div className="scroll stack">
          <ThreadDetails thread={thread} />
        </div>
      )}
      {isHead && thread.status === "interrupted" && state.isSuccess && !state.isPlaceholderData && (
        <section className="questions stack" aria-label="Waiting for you">
          <h2>Waiting for you</h2>
          <Questions interrupts={state.data.interrupts} onRun={(options) => continueThread(thread, options)} />
        </section>
      )}
    </div>
  );
}

function OpenThread({ thread }: { thread: ThreadRow }): ReactNode {
  const [{ checkpoint, namespace = "" }, change] = useParameters();
  const { steps, error, retry, loadOlder } = useSteps(thread, namespace);
  const selected = steps?.find((step) => (checkpoint ? step.checkpoint_id === checkpoint : step.isHead));
  const isHead = namespace === "" && (!checkpoint || selected?.isHead === true);
  const head = useHeadState(thread);
  // The head's state has the output of tasks that finished since, and while a run writes it lags behind the timeline.
  const isHeadPlain =
    isHead &&
    (!head.data || (head.data.checkpoint.checkpoint_id === selected?.checkpoint_id && head.data.next.length === 0));
  // Reading a damaged head could only fail. After a restore, the timeline may name it for a moment longer.
  const headWillDo = isHeadPlain || (isHead && Boolean(selected?.damage));
  const exact = useStateAt(thread.thread_id, namespace, headWillDo ? null : (checkpoint ?? selected?.checkpoint_id));
  const state = isHead ? head : exact;
  const { data: verdict } = useVerdict(thread.thread_id, false);
  const damaged = useMemo(
    () => new Set(verdict?.damaged_checkpoint_ids.concat(verdict.set_aside_checkpoint_ids ?? [])),
    [verdict],
  );
  return (
    <View
      fill
      parent="Threads"
      title={threadTitle(thread, messagesIn(head.data?.values)[0])}
      badge={<Status of={thread.status} />}
      actions={<ThreadActions thread={thread} state={namespace === "" && state.isSuccess ? state.data : undefined} />}
    >
      <ThreadContent
        thread={thread}
        state={state}
        isHead={isHead}
        namespace={namespace}
        isDamaged={selected !== undefined && (selected.damage !== null || damaged.has(selected.checkpoint_id))}
      />
      <aside className="pane side" aria-label="Timeline">
        <header>
          <h2 className="clipped">
            Timeline{namespace && ` of ${namespace.replace(/:[^|]*/g, "").replaceAll("|", " › ")}`}
          </h2>
          {steps && (
            <small>{`${count(steps.length)}${loadOlder ? "+" : ""} checkpoint${steps.length === 1 ? "" : "s"}`}</small>
          )}
        </header>
        <ErrorNotice error={error} retry={retry} />
        {!steps && !error && <Loading />}
        {steps?.length === 0 && (
          <Empty icon={GitCommitVertical} title="No checkpoints yet">
            Each step of a run adds one.
          </Empty>
        )}
        {steps && steps.length > 0 && (
          <Timeline
            steps={steps}
            selected={selected}
            damaged={damaged}
            loadOlder={loadOlder}
            onSelect={(step) => change({ checkpoint: step.isHead ? null : step.checkpoint_id }, true)}
          />
        )}
        {selected && (
          <StepDetail thread={thread} namespace={namespace} step={selected} state={headWillDo ? head : exact} />
        )}
      </aside>
    </View>
  );
}

export function ThreadView({ id }: { id: string }): ReactNode {
  const query = useThread(id);
  if (query.data && !hasStatus(query.error, 404)) return <OpenThread thread={query.data} />;
  return (
    <View parent="Threads" title={`Thread ${shortId(id)}`}>
      <Loaded query={query}>{() => null}</Loaded>
    </View>
  );
}
