// Writes what the project logs as marked lines, which the server logs at their level and with their run's ids.

import { format, inspect } from "node:util";

import { scope } from "./scope.ts";

const LEVELS = { debug: 10, log: 20, info: 20, warn: 30, error: 40 } as const;

export function log(level: keyof typeof LEVELS, message: string, traceback?: string): void {
  process.stdout.write(
    `\x1e${JSON.stringify({ level: LEVELS[level], message, traceback, ids: scope.getStore()?.logIds })}\n`,
  );
}

export function captureConsole(): void {
  for (const level of Object.keys(LEVELS) as (keyof typeof LEVELS)[]) {
    console[level] = (...parts: unknown[]) => log(level, format(...parts));
  }
}

/** An error with its causes, less the frames of the worker and of Node itself. */
export function tracebackOf(error: unknown): string {
  return inspect(error).replace(/\n +at .*\b(cairn:\/|data:text\/|node:internal\/).*?( \{)?$/gm, "$2");
}
