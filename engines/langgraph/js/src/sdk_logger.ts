// The logger that the SDK's getLogger() returns. It has the methods of winston's, and writes to the server's log.

import { format } from "node:util";

import { type Level, log } from "./logging.ts";

const LEVELS: Record<string, Level> = {
  error: "error",
  warn: "warn",
  help: "info",
  data: "info",
  info: "info",
  prompt: "info",
  input: "info",
  http: "debug",
  verbose: "debug",
  debug: "debug",
  silly: "debug",
};

/** `fields` follow each message. */
export function sdkLogger(fields?: object): object {
  const write = (level: string, ...parts: unknown[]): object => {
    log(LEVELS[level] ?? "info", format(...parts, ...(fields ? [fields] : [])));
    return logger;
  };
  const logger = {
    ...Object.fromEntries(Object.keys(LEVELS).map((level) => [level, write.bind(undefined, level)])),
    log: (first: string | { level: string }, ...rest: unknown[]) =>
      typeof first === "string" ? write(first, ...rest) : write(first.level, first),
    child: (more: object) => sdkLogger({ ...fields, ...more }),
  };
  return logger;
}
