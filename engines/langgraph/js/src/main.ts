// The worker process: loads the project, then serves calls until the server's socket closes.

import Module from "node:module";
import { Socket } from "node:net";
import { Worker } from "node:worker_threads";

import { loadApp } from "./app.ts";
import { loadAuth } from "./auth.ts";
import { Dispatcher, type Handler } from "./dispatch.ts";
import { SDK_LOGGER } from "./internals.ts";
import { type Json, Link, type Request } from "./link.ts";
import { explain, findLibrary, loading, reportLoadingTo } from "./loading.ts";
import { captureOutput } from "./logging.ts";
import { connectClients } from "./loopback.ts";
import { end, nameProgram, surviveProjectErrors } from "./process.ts";
import type { Settings } from "./project.ts";
import { sdkLogger } from "./sdk_logger.ts";

const SOCKET_FD = 3;

/** Has a thread of its own, so that the worker ends with the server whatever the graphs are doing. */
const WATCHDOG = `const server = process.ppid;
setInterval(() => process.ppid === server || process.kill(process.pid, "SIGKILL"), 500);`;

/** For the project's own files. Those of packages would cost much time and memory, and old Node reads them all from here on. */
function useSourceMaps(): void {
  const { setSourceMapsSupport } = Module as { setSourceMapsSupport?: (enabled: boolean) => void };
  if (setSourceMapsSupport) setSourceMapsSupport(true);
  else process.setSourceMapsEnabled(true);
}

async function load(settings: Settings): Promise<[Json, Record<string, Handler>]> {
  nameProgram(settings.main);
  Object.assign(globalThis, { [SDK_LOGGER]: sdkLogger() });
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
  reportLoadingTo(link);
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
    else if (request.op === "drain") dispatcher?.drain(request.call);
    else if (request.op === "exit") end(socket);
    else dispatcher?.start(request);
  });
}

main();
