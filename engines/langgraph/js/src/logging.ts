// Writes what the project logs as marked lines, which the server logs at their level and with their run's ids.

import { format, inspect } from "node:util";

import { scope } from "./scope.ts";

const LEVELS = { debug: 10, log: 20, info: 20, warn: 30, error: 40 } as const;
export type Level = keyof typeof LEVELS;
/** Escaped, even this many characters fit in the longest line that the server takes. */
const MAX_LINE_LENGTH = 1 << 16;

const writeOut = process.stdout.write.bind(process.stdout);

export function log(level: Level, message: string, traceback?: string): void {
  writeOut(`\x1e${JSON.stringify({ level: LEVELS[level], message, traceback, ids: scope.getStore()?.logIds })}\n`);
}

export function captureOutput(): void {
  for (const level of Object.keys(LEVELS) as Level[]) {
    console[level] = (...parts: unknown[]) => log(level, format(...parts));
  }
  // Loggers write there directly.
  for (const stream of [process.stdout, process.stderr]) {
    const write = stream.write.bind(stream) as (...args: unknown[]) => boolean;
    stream.write = (chunk: unknown, ...rest: unknown[]): boolean => {
      const plainText = typeof chunk === "string" && (typeof rest[0] !== "string" || /^utf-?8$/i.test(rest[0]));
      // The empty write still calls back.
      return write(plainText && logLines(chunk) ? "" : chunk, ...rest);
    };
  }
}

/** Returns false outside a call. */
function logLines(text: string): boolean {
  const within = scope.getStore();
  if (within?.unfinished === undefined) return false;
  const lines = (within.unfinished + text).split("\n");
  within.unfinished = lines.at(-1)!.length < MAX_LINE_LENGTH ? lines.pop() : "";
  for (const line of lines) {
    for (let start = 0; start < line.length; start += MAX_LINE_LENGTH)
      log("info", line.slice(start, start + MAX_LINE_LENGTH));
  }
  return true;
}

export function finishOutput(): void {
  logLines("\n");
  delete scope.getStore()?.unfinished;
}

/** An error with its causes, less the frames of the worker and of Node itself. */
export function tracebackOf(error: unknown): string {
  return inspect(error).replace(/\n +at .*\b(cairn:\/|data:text\/|node:internal\/).*?( \{)?$/gm, "$2");
}
