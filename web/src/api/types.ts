// What Cairn adds to the API that the SDK describes.
import type { Cron, Interrupt, Run, Thread, ThreadState } from "@langchain/langgraph-sdk";

import type { JsonObject } from "../lib/json";

export type RunStatus = Run["status"];

export interface Whoami {
  auth: "none" | "builtin" | "custom";
  authenticated: boolean;
  identity: string | null;
  admin: boolean;
  detail?: string;
}

export interface Failure {
  error: string;
  message: string;
}

export type RunPeriod = Record<RunStatus, number> & { start: string };

export interface Stats {
  runs: { periods: RunPeriod[]; median_seconds: number | null; p95_seconds: number | null };
  queue: { running: number; waiting: number; scheduled: number; longest_wait_seconds: number | null };
  threads: Record<Thread["status"], number>;
  workers: { pid: number; state: string; calls: number; resident_bytes: number }[] | null;
}

export interface StorageStats {
  threads: number;
  checkpoints: number;
  stored_bytes: number;
  whole_bytes: number;
}

export interface Readiness {
  ok: boolean;
  draining: boolean;
  services: Record<string, { ok: boolean; latency_ms: number; error?: string }>;
}

export interface RunReport {
  run_id: string;
  thread_id: string;
  assistant_id: string;
  status: RunStatus;
  metadata: JsonObject;
  attempt: number;
  setbacks: { attempt: number; ended_at: string; error: Failure | null }[];
  error: Failure | null;
  traceback: string | null;
  cancel_reason: string | null;
  checkpoint_id: string | null;
  created_at: string;
  due_at: string;
  started_at: string | null;
  ended_at: string | null;
}

export interface Outline {
  checkpoint_id: string;
  parent_checkpoint_id: string | null;
  run_id: string | null;
  created_at: string | null;
  step: number | null;
  source: string | null;
  next: string[];
  interrupted: boolean;
  failed: boolean;
  state_bytes: number | null;
  stored_bytes: number | null;
  damage: string | null;
}

export interface Verdict {
  ok: boolean;
  hashes_checked: boolean;
  records: number;
  checkpoints: number;
  head_intact: boolean;
  newest_intact_checkpoint_id: string | null;
  damage: { record: string; kind: string; problem: string; checkpoint_id: string | null; detail: string }[];
  damaged_checkpoint_ids: string[];
  set_aside?: Verdict["damage"];
  set_aside_checkpoint_ids?: string[];
  load: { ok: boolean; error: unknown } | null;
}

export interface Expiry {
  strategy: "delete" | "keep_latest";
  ttl_minutes: number;
  keep_last?: number;
  refresh_on_activity: boolean;
  expires_at: string | null;
}

/** A thread without its state, which may be large or damaged. */
export type ThreadRow = Pick<Thread, "thread_id" | "status" | "created_at" | "updated_at"> & {
  metadata: JsonObject;
  error: Failure | null;
  interrupts?: Thread["interrupts"];
  extracted?: { first?: unknown; last?: unknown };
};

export type State = ThreadState<unknown> & { interrupts: Interrupt[] };

export type CronRow = Cron & {
  last_run_date: string | null;
  last_skip: { scheduled_at: string; reason: string } | null;
};

export interface StoreItem {
  namespace: string[];
  key: string;
  value: JsonObject;
  updated_at: string;
  etag?: string;
  score?: number | null;
}
