import { Client } from "@langchain/langgraph-sdk/client";

import { asText, isObject, parseJson } from "../lib/json";

const API_URL = new URL("..", document.baseURI).href.replace(/\/$/, "");
const CREDENTIALS = "cairn.credentials";

/** Keeps the header that signs requests in, for this tab only. */
export function setCredentials(headers: Record<string, string> | null): void {
  if (headers) sessionStorage.setItem(CREDENTIALS, JSON.stringify(headers));
  else sessionStorage.removeItem(CREDENTIALS);
}

export function hasCredentials(): boolean {
  return sessionStorage.getItem(CREDENTIALS) !== null;
}

/** A refusal by the server, or with status 0 a failure to reach it. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly body?: unknown,
  ) {
    super(message);
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** A fetch that signs in, keeps large integers, and throws the server's own words. */
async function signedFetch(url: string | URL | Request, init?: RequestInit): Promise<Response> {
  const headers = new Headers(init?.headers);
  const credentials = JSON.parse(sessionStorage.getItem(CREDENTIALS) ?? "{}") as Record<string, string>;
  for (const [name, value] of Object.entries(credentials)) headers.set(name, value);
  const response = await fetch(url, { ...init, headers }).catch((error: unknown) => {
    throw init?.signal?.aborted ? error : new ApiError(0, "The server cannot be reached. Check that it is running.");
  });
  response.json = async () => parseJson(await response.text());
  if (response.ok) return response;
  const body: unknown = await response.json().catch(() => null);
  const detail = isObject(body) && body.detail ? asText(body.detail) : `The server answered ${response.status}.`;
  throw new ApiError(response.status, detail, body);
}

// Queries decide for themselves what to repeat.
export const client = new Client({
  apiUrl: API_URL,
  apiKey: null,
  callerOptions: { fetch: signedFetch, maxRetries: 0, maxConcurrency: Infinity },
});

/** Calls a route, or uses a field, that the SDK lacks. A Blob is sent as it is. */
export function send(method: string, path: string, body?: unknown, init: RequestInit = {}): Promise<Response> {
  if (body === undefined || body instanceof Blob) return signedFetch(API_URL + path, { ...init, method, body });
  const headers = new Headers(init.headers);
  headers.set("Content-Type", "application/json");
  return signedFetch(API_URL + path, { ...init, method, headers, body: JSON.stringify(body) });
}

export async function request<T>(method: string, path: string, body?: unknown, signal?: AbortSignal): Promise<T> {
  return (await send(method, path, body, { signal })).json() as Promise<T>;
}

export interface Page<T> {
  items: T[];
  more: boolean;
}

export async function searchPage<T>(path: string, search: object): Promise<Page<T>> {
  const response = await send("POST", path, search);
  return { items: (await response.json()) as T[], more: response.headers.has("X-Pagination-Next") };
}

export function threadPath(threadId: string, rest = ""): string {
  return `/threads/${encodeURIComponent(threadId)}${rest}`;
}
