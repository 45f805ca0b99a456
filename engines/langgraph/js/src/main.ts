// The worker process: loads the project, then serves calls until the server's socket closes.

import Module from "node:module";
import { Socket } from "node:net";
import { Worker } from "node:worker_threads";

import { loadApp } from "./app.ts";
import { loadAuth } from "./auth.ts";
import { Dispatcher, type Handler } from "./dispatch.ts";
import { type Json, Link, type Request } from "./link.ts";
import { explain, findLibrary, loading } from "./loading.ts";
import { captureOutput, log, tracebackOf } from "./logging.ts";
import { connectClients } from "./loopback.ts";
import type { Settings } from "./project.ts";
import { scope } from "./scope.ts";

const SOCKET_FD = 3;

/** Has a thread of its own, so that the worker ends with the server whatever the graphs are doing. */
const WATCHDOG = `const server = process.ppid;
setInterval(() => process.ppid === server || process.kill(process.pid, "SIGKILL"), 500);`;

const exit = process.exit.bind(process);

/** Many runs share the process, so one's mistake must not end it. */
function surviveProjectErrors(): void {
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

/** For the project's own files. Those of packages would cost much time and memory, and old Node reads them all from here on. */
function useSourceMaps(): void {
  const { setSourceMapsSupport } = Module as { setSourceMapsSupport?: (enabled: boolean) => void };
  if (setSourceMapsSupport) setSourceMapsSupport(true);
  else process.setSourceMapsEnabled(true);
}

async function load(settings: Settings): Promise<[Json, Record<string, Handler>]> {
  if (settings.loopback) connectClients(settings.loopback);
  if (settings.auth) {
    const { auth } = settings;
    useSourceMaps();
    const { names, operations } = await loading("auth.path", auth.reference, () => loadAuth(auth));
    return [{ handlers: names }, operations];
  }
  if (settings.app) {
    const { app } = settings;
    useSourceMaps();
    return loading("http.app", app.reference, () => loadApp(app));
  }
  const library = await findLibrary(settings.files);
  // Only now can the worker's own imports of the library be resolved.
  const [{ Project }, { operationsOn }, { guardingCredentials, guardTraces }, { checkLibrary }] = await Promise.all([
    import("./project.ts"),
    import("./operations.ts"),
    import("./credentials.ts"),
    import("./library_checks.ts"),
  ]);
  await checkLibrary(settings.files);
  useSourceMaps();
  const project = await Project.load(settings, library);
  // The project may have turned tracing on.
  await guardTraces(settings.files);
  return [project.loaded(), await guardingCredentials(operationsOn(project), settings)];
}

function main(): void {
  const socket = new Socket({ fd: SOCKET_FD });
  // With the server gone, even the project's exit handlers cannot be waited for.
  for (const ending of ["end", "error"]) socket.on(ending, () => process.kill(process.pid, "SIGKILL"));
  new Worker(WATCHDOG, { eval: true, execArgv: [], env: {} }).unref();
  captureOutput();
  surviveProjectErrors();

  const link = new Link(socket);
  let dispatcher: Dispatcher | undefined;
  const open = async ({ id, args }: Request): Promise<void> => {
    try {
      const [loaded, operations] = await load(args as unknown as Settings);
      // The project may have loaded its env file itself, with the server's secrets in it.
      for (const name of (args.secret_variables ?? []) as string[]) Reflect.deleteProperty(process.env, name);
      dispatcher = new Dispatcher(link, operations);
      link.send({ re: id, args: loaded });
    } catch (error) {
      link.send({ re: id, error: { error: "LoadError", message: explain(error) } });
    }
  };
  link.listen((request) => {
    if (request.op === "ping") link.send({ op: "pong", args: process.memoryUsage.rss() });
    else if (request.op === "load") void open(request);
    else if (request.op === "cancel") dispatcher?.cancel(request.call);
    else dispatcher?.start(request);
  });
}

main();
