import { useEffect, useRef, useState } from "react";

import { client } from "../../api/client";
import { refreshAll } from "../../api/queries";
import type { RunOptions } from "../../api/runs";
import { advance, NO_PROGRESS, type Progress } from "./progress";

export interface LiveRun extends Progress {
  isRunning: boolean;
  runId?: string;
  /** Resolves once the server has taken the run, and rejects if it refuses. */
  start: (threadId: string, assistantId: string, options: RunOptions) => Promise<void>;
}

/** Streams one run at a time. Leaving the view ends the stream, and the run goes on. */
export function useLiveRun(): LiveRun {
  const [progress, setProgress] = useState(NO_PROGRESS);
  const [isRunning, setRunning] = useState(false);
  const [runId, setRunId] = useState<string>();
  const stream = useRef<AbortController>(null);
  useEffect(() => () => stream.current?.abort(), []);

  const follow = async (
    events: AsyncIterable<{ event: string; data: unknown }>,
    signal: AbortSignal,
  ): Promise<void> => {
    try {
      for await (const event of events) {
        const now = performance.now();
        setProgress((progress) => advance(progress, event, now));
      }
    } catch (error) {
      if (!signal.aborted) setProgress((progress) => ({ ...progress, error: error as Error }));
    }
    await refreshAll();
    setProgress(({ tasks, ...rest }) => ({
      ...rest,
      drafts: [],
      tasks: tasks.map((task) =>
        task.state === "running" ? { ...task, state: rest.error ? "failed" : "paused" } : task,
      ),
    }));
    setRunning(false);
  };

  const start: LiveRun["start"] = async (threadId, assistantId, options) => {
    const { signal } = (stream.current = new AbortController());
    const events = client.runs.stream(threadId, assistantId, {
      ...options,
      streamMode: ["values", "messages-tuple", "tasks"],
      streamSubgraphs: true,
      multitaskStrategy: "reject",
      onDisconnect: "continue",
      strictResume: options.command !== undefined,
      signal,
      onRunCreated: ({ run_id }) => setRunId(run_id),
    });
    // The first event only names the run. Waiting for it lets a refusal reach the form that was sent.
    await events.next();
    setProgress(({ tasks }) => ({ drafts: [], tasks: options.input ? [] : tasks }));
    setRunning(true);
    void follow(events, signal);
  };
  return { ...progress, isRunning, runId, start };
}
