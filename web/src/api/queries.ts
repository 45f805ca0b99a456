// The queries that several views share.
import type { Assistant, GraphSchema } from "@langchain/langgraph-sdk";
import {
  MutationCache,
  QueryCache,
  QueryClient,
  useMutation,
  useQuery,
  type UseMutationResult,
  type UseQueryResult,
} from "@tanstack/react-query";

import { shortId, UUID } from "../lib/format";
import { ApiError, client, hasStatus, request, searchPage, threadPath, type Page } from "./client";
import type { RunReport, State, ThreadRow, Whoami } from "./types";

/** How often, in milliseconds, to look again at what may change, and at what is changing. */
export const POLL = 5000;
export const QUICK_POLL = 1000;

function noticeExpiry(error: Error): void {
  if (hasStatus(error, 401)) void queries.invalidateQueries({ queryKey: ["whoami"] });
}

export const queries = new QueryClient({
  queryCache: new QueryCache({ onError: noticeExpiry }),
  mutationCache: new MutationCache({ onError: noticeExpiry }),
  defaultOptions: {
    // A server on this machine is there even when the browser is offline.
    queries: { networkMode: "always", retry: (tries, error) => tries < 1 && hasStatus(error, 0, 502, 503) },
    mutations: { networkMode: "always" },
  },
});

export function refreshAll(): Promise<void> {
  return queries.invalidateQueries();
}

/** A change to the server, after which all that is shown is read again. */
export function useAction<Argument = void>(
  act: (argument: Argument) => Promise<unknown>,
): UseMutationResult<unknown, Error, Argument> {
  return useMutation({ mutationFn: act, onSettled: () => void refreshAll() });
}

export function useWhoami(): UseQueryResult<Whoami> {
  return useQuery({ queryKey: ["whoami"], queryFn: () => request<Whoami>("GET", "/whoami"), staleTime: 60_000 });
}

export function useAssistants(): UseQueryResult<Assistant[]> {
  return useQuery({
    queryKey: ["assistants", "all"],
    queryFn: () => client.assistants.search({ limit: 1000, sortBy: "name", sortOrder: "asc" }),
    staleTime: 30_000,
  });
}

export function useAssistantName(): (id: string) => string {
  const { data } = useAssistants();
  return (id) => data?.find((assistant) => assistant.assistant_id === id)?.name ?? shortId(id);
}

export function useSchemas(assistantId: string): UseQueryResult<GraphSchema> {
  return useQuery({
    queryKey: ["schemas", assistantId],
    queryFn: () => client.assistants.getSchemas(assistantId),
    enabled: assistantId !== "",
    staleTime: "static",
    gcTime: 0,
  });
}

export function searchRuns(search: object): Promise<Page<RunReport>> {
  return searchPage<RunReport>("/runs/search", search);
}

/** For an id from the URL, which a link may have cut short. */
export function checkId(id: string, kind: string): void {
  if (!UUID.test(id)) throw new ApiError(404, `"${id}" is not the whole id of a ${kind}. Check the link.`);
}

const ROW_FIELDS = ["thread_id", "status", "created_at", "updated_at", "metadata", "error"];

/** Threads with their first and last message and their interrupts, unless a damaged one prevents that. */
export async function searchThreads(search: object): Promise<Page<ThreadRow>> {
  const extract = { first: "values.messages[0]", last: "values.messages[-1]" };
  try {
    return await searchPage("/threads/search", { ...search, select: [...ROW_FIELDS, "interrupts"], extract });
  } catch (error) {
    if (!hasStatus(error, 500, 503)) throw error;
    return searchPage("/threads/search", { ...search, select: ROW_FIELDS });
  }
}

/** Polls the thread's row. Its updated_at tells when to read its state again. */
export function useThread(id: string): UseQueryResult<ThreadRow> {
  return useQuery({
    queryKey: ["thread", id],
    queryFn: async () => {
      checkId(id, "thread");
      const [thread] = (await searchPage<ThreadRow>("/threads/search", { ids: [id], select: ROW_FIELDS })).items;
      if (!thread) throw new ApiError(404, `There is no thread ${id}. It may have been deleted, or have expired.`);
      return thread;
    },
    enabled: id !== "",
    refetchInterval: ({ state }) => (state.data?.status === "busy" ? QUICK_POLL : POLL),
  });
}

export function useHeadState(thread: ThreadRow | undefined): UseQueryResult<State> {
  const id = thread?.thread_id ?? "";
  return useQuery({
    queryKey: ["head", id, thread?.updated_at],
    queryFn: () => request<State>("GET", threadPath(id, "/state")),
    enabled: thread !== undefined,
    placeholderData: (previous, query) => (query?.queryKey[1] === id ? previous : undefined),
    refetchInterval: thread?.status === "busy" && POLL,
    gcTime: 10_000,
  });
}
