// Makes the worker an ordinary program to the code in it: how it is named, its signals, and how it ends.

import type { Socket } from "node:net";

import { log, tracebackOf } from "./logging.ts";
import { scope } from "./scope.ts";

/** How long the project's unfinished writes, and its handlers of SIGTERM, may hold up the end. */
const WRITES_GRACE_MS = 500;
const HANDLERS_GRACE_MS = 5000;

const exit = process.exit.bind(process);

/** Modules resolve `process.argv[1]` to see whether they were run directly, so the file must exist. */
export function nameProgram(file: string): void {
  process.argv.splice(1, Infinity, file);
}

/** Many runs share the process, so one's mistake must not end it. */
export function surviveProjectErrors(): void {
  // The server decides when its workers stop, even if a signal goes to all of a service's processes.
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => undefined);
  process.on("uncaughtException", (error) =>
    log("error", "nothing caught an error of the project's code", tracebackOf(error)),
  );
  process.exit = (code) => {
    if (scope.getStore() === undefined) exit(code);
    throw Object.assign(new Error(String(code ?? 0)), { name: "SystemExit" });
  };
}

/** Node ends by itself once nothing is left to do, but a timer or an open connection may keep it from that for ever. */
export function end(server: Socket): void {
  server.unref();
  setTimeout(() => exit(0), process.listenerCount("SIGTERM") > 1 ? HANDLERS_GRACE_MS : WRITES_GRACE_MS).unref();
  process.emit("SIGTERM", "SIGTERM");
}
