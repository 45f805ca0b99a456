import { useInfiniteQuery, useQuery, type UseQueryResult } from "@tanstack/react-query";
import { useMemo } from "react";

import { request, threadPath } from "../../api/client";
import { QUICK_POLL, searchRuns } from "../../api/queries";
import type { Outline, RunReport, State, ThreadRow } from "../../api/types";
import { stepsOf, type Step } from "./steps";

const PAGE = 1000;

export function useThreadRuns({ thread_id, updated_at, status }: ThreadRow): UseQueryResult<RunReport[]> {
  return useQuery({
    queryKey: ["runs", "of", thread_id, updated_at, status],
    queryFn: async () => (await searchRuns({ thread_id, limit: 200 })).items,
    placeholderData: (previous) => previous,
    refetchInterval: status === "busy" && QUICK_POLL,
  });
}

export interface Steps {
  /** Undefined until the first page is there. */
  steps?: Step[];
  error: Error | null;
  retry: () => void;
  /** Set while there are older checkpoints. */
  loadOlder?: () => void;
}

export function useSteps(thread: ThreadRow, namespace: string): Steps {
  const { data: runs } = useThreadRuns(thread);
  const query = useInfiniteQuery({
    queryKey: ["timeline", thread.thread_id, namespace, thread.updated_at],
    queryFn: ({ pageParam: before }) => {
      const search = new URLSearchParams({ limit: String(PAGE), checkpoint_ns: namespace, before });
      return request<Outline[]>("GET", threadPath(thread.thread_id, `/timeline?${search}`));
    },
    initialPageParam: "",
    getNextPageParam: (page) => (page.length === PAGE ? page.at(-1)?.checkpoint_id : undefined),
    placeholderData: (previous, earlier) => (earlier?.queryKey[2] === namespace ? previous : undefined),
    refetchInterval: thread.status === "busy" && 2 * QUICK_POLL,
    gcTime: 10_000,
  });
  const steps = useMemo(() => query.data && stepsOf(query.data.pages.flat(), runs ?? []), [query.data, runs]);
  return {
    steps,
    error: query.error,
    retry: () => void query.refetch(),
    loadOlder: query.hasNextPage && !query.error ? () => void query.fetchNextPage({ cancelRefetch: false }) : undefined,
  };
}

/** The state at one checkpoint, which is read only when somebody looks at it. */
export function useStateAt(threadId: string, namespace: string, id: string | null | undefined): UseQueryResult<State> {
  return useQuery({
    queryKey: ["checkpoint", threadId, namespace, id],
    // Holding an arrow key passes many checkpoints, whose reads are then given up.
    queryFn: ({ signal }) => {
      const checkpoint = { checkpoint_ns: namespace, checkpoint_id: id };
      return request<State>("POST", threadPath(threadId, "/state/checkpoint"), { checkpoint }, signal);
    },
    enabled: Boolean(id),
    staleTime: Infinity,
    gcTime: 10_000,
  });
}
