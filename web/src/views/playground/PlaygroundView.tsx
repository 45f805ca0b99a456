import type { Assistant } from "@langchain/langgraph-sdk";
import { Bot, FlaskConical, Plus, SlidersHorizontal } from "lucide-react";
import { useMemo, useState, type ReactNode } from "react";
import { Link } from "wouter";

import { client, threadPath } from "../../api/client";
import { refreshAll, searchRuns, useAssistants, useHeadState, useSchemas, useThread } from "../../api/queries";
import { breakpointsOf, isActive, lastRun, type Durability, type RunOptions } from "../../api/runs";
import { duration } from "../../lib/format";
import { isEmpty, parseObjectField, pretty, type JsonObject } from "../../lib/json";
import { messagesIn } from "../../lib/messages";
import { useParameters } from "../../lib/url";
import { Button } from "../../ui/Button";
import { Conversation } from "../../ui/Conversation";
import { ConfirmButton } from "../../ui/Dialog";
import { AssistantSelect, Field, fieldText, JsonInput } from "../../ui/fields";
import { GraphPicture } from "../../ui/GraphPicture";
import { Json } from "../../ui/Json";
import { View } from "../../ui/layout";
import { Empty, ErrorNotice, Loaded, Loading, Notice, Spinner } from "../../ui/states";
import { Badge, type Tone } from "../../ui/values";
import { Questions } from "../inbox/Questions";
import { Composer } from "./Composer";
import { nodeStates, standing, type Task } from "./progress";
import { useLiveRun } from "./useLiveRun";

const DURABILITIES = {
  "": "Default durability",
  sync: "sync: save before each step",
  async: "async: save in the background",
  exit: "exit: save only at the end",
};
const TASK_BADGES: Partial<Record<Task["state"], [Tone, string]>> = {
  paused: ["warn", "Paused"],
  failed: ["bad", "Failed"],
};
const MOST_TASKS = 100;

function Tasks({ tasks }: { tasks: Task[] }): ReactNode {
  return (
    <ol className="tasks" aria-label="Tasks, newest first" tabIndex={0}>
      {tasks
        .slice(-MOST_TASKS)
        .reverse()
        .map(({ id, node, state, seconds }) => {
          const [tone, text] = TASK_BADGES[state] ?? [];
          return (
            <li key={id}>
              <code className="clipped grow">{node.replaceAll(":", " › ")}</code>
              {text && <Badge tone={tone}>{text}</Badge>}
              {state === "running" ? <Spinner /> : <small>{duration(seconds)}</small>}
            </li>
          );
        })}
    </ol>
  );
}

function Output({
  values,
  drafts,
  assistant,
}: {
  values: unknown;
  drafts: unknown[];
  assistant: Assistant;
}): ReactNode {
  const messages = useMemo(() => [...messagesIn(values), ...drafts], [values, drafts]);
  if (messages.length > 0) return <Conversation stored={messages} />;
  if (isEmpty(values)) {
    return (
      <Empty icon={FlaskConical} title={`Try ${assistant.name}`}>
        {assistant.description || "Give it an input below. The node that is running lights up in the graph."}
      </Empty>
    );
  }
  return (
    <div className="scroll">
      <Json value={values} label="state" />
    </div>
  );
}

interface SessionProps {
  assistant: Assistant;
  threadId: string;
  settings: RunOptions;
  onNewThread: (id: string) => void;
}

function Session({ assistant, threadId, settings, onNewThread }: SessionProps): ReactNode {
  const schemas = useSchemas(assistant.assistant_id);
  const thread = useThread(threadId);
  const head = useHeadState(thread.data);
  const live = useLiveRun();
  const status = live.isRunning ? "busy" : thread.data?.status;
  const isSettled = !live.isRunning && head.isSuccess && !head.isPlaceholderData;
  const run = async (options: RunOptions): Promise<void> => {
    const id = threadId || (await client.threads.create()).thread_id;
    if (!threadId) onNewThread(id);
    await live.start(id, assistant.assistant_id, { ...settings, ...options });
  };
  const answer = async (options: RunOptions): Promise<void> =>
    run({ ...breakpointsOf(await lastRun(threadId)), ...options });
  const failure = status === "error" && !live.error && thread.data?.error;
  const stop = async (): Promise<void> => {
    const { items } = await searchRuns({ thread_id: threadId });
    for (const { run_id } of items.filter(({ status }) => isActive(status)))
      await client.runs.cancel(threadId, run_id, true);
    await refreshAll();
  };
  return (
    <>
      <div className="pane">
        <Output
          values={isSettled ? head.data.values : (live.values ?? head.data?.values)}
          drafts={live.drafts}
          assistant={assistant}
        />
        <ErrorNotice error={live.error ?? thread.error ?? head.error} />
        {failure && (
          <Notice tone="bad">
            {failure.error}: {failure.message}
          </Notice>
        )}
        {status === "interrupted" && isSettled && (
          <section className="questions stack" aria-label="Waiting for you">
            <h2>Waiting for you</h2>
            <Questions interrupts={head.data.interrupts} onRun={answer} />
          </section>
        )}
        {schemas.isPending ? (
          <Loading />
        ) : (
          <Composer
            schema={schemas.data?.input_schema}
            isBusy={status === "busy"}
            onRun={(input) => run({ input })}
            onStop={stop}
          />
        )}
      </div>
      <aside className="pane side" aria-label="Progress">
        <header>
          <h2>Graph</h2>
          <div className="row spacious">
            {live.runId && <Link href={`/runs/${live.runId}`}>Open the run</Link>}
            {threadId && <Link href={threadPath(threadId)}>Open the thread</Link>}
          </div>
        </header>
        <GraphPicture
          assistantId={assistant.assistant_id}
          states={live.runId ? nodeStates(live.tasks) : standing(status, head.data)}
        />
        {live.tasks.length > 0 && <Tasks tasks={live.tasks} />}
      </aside>
    </>
  );
}

export function PlaygroundView(): ReactNode {
  const [{ assistant: chosen, thread = "", durability = "" }, change] = useParameters();
  const assistants = useAssistants();
  const [context, setContext] = useState<JsonObject>({});
  // A session that makes its own thread must outlive the change of the URL.
  const [session, setSession] = useState({ key: 0, thread: "" });
  const assistant =
    assistants.data?.find(({ assistant_id }) => assistant_id === chosen) ??
    assistants.data?.find(
      ({ graph_id, metadata }) => metadata?.created_by === "system" && (!chosen || graph_id === chosen),
    );
  const fields = Object.keys(useSchemas(assistant?.assistant_id ?? "").data?.context_schema?.properties ?? {});
  const startAfresh = (assistantId: string | undefined): void => {
    setSession(({ key }) => ({ key: key + 1, thread: "" }));
    change({ assistant: assistantId, thread: null });
  };
  const contextField = (
    <Field
      label="Context"
      hint={`Laid over the assistant's context for runs from here.${fields.length > 0 ? ` The graph takes ${fields.join(", ")}.` : ""}`}
    >
      <JsonInput name="context" defaultValue={pretty(context)} />
    </Field>
  );
  const actions = (
    <>
      <AssistantSelect
        aria-label="Assistant"
        value={assistant?.assistant_id ?? ""}
        onChange={(event) => startAfresh(event.target.value)}
      />
      <select
        aria-label="Durability"
        value={durability}
        onChange={(event) => change({ durability: event.target.value }, true)}
      >
        {Object.entries(DURABILITIES).map(([value, text]) => (
          <option key={value} value={value}>
            {text}
          </option>
        ))}
      </select>
      <ConfirmButton
        icon={SlidersHorizontal}
        question="Run with a context"
        consequence={contextField}
        confirm="Use it"
        harmless
        onConfirm={async (form) => setContext(parseObjectField("The context", fieldText(form, "context")))}
      >
        {isEmpty(context) ? "Context" : `Context (${Object.keys(context).length})`}
      </ConfirmButton>
      <Button icon={Plus} onClick={() => startAfresh(assistant?.assistant_id)}>
        New thread
      </Button>
    </>
  );
  return (
    <View title="Playground" actions={actions} fill={assistant !== undefined}>
      {assistant ? (
        <Session
          key={`${session.key} ${assistant.assistant_id} ${thread === session.thread ? "" : thread}`}
          assistant={assistant}
          threadId={thread}
          settings={{
            durability: (durability || undefined) as Durability | undefined,
            context: isEmpty(context) ? undefined : context,
          }}
          onNewThread={(id) => {
            setSession({ ...session, thread: id });
            change({ assistant: assistant.assistant_id, thread: id }, true);
          }}
        />
      ) : (
        <Loaded query={assistants}>
          {() => (
            <Empty icon={Bot} title="No such assistant">
              <Link href="/assistants">Pick an assistant</Link>, or add a graph to <code>langgraph.json</code>.
            </Empty>
          )}
        </Loaded>
      )}
    </View>
  );
}
