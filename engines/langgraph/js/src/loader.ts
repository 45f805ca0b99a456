// Lets Node import TypeScript, the worker's own included. The server compiles it, over a socket kept for that.
// This module is passed on the command line, so it imports only what Node has built in.

import { existsSync, readSync, writeSync } from "node:fs";
import Module, {
  type LoadFnOutput,
  type LoadHookContext,
  type ResolveFnOutput,
  type ResolveHookContext,
} from "node:module";
import { fileURLToPath, pathToFileURL } from "node:url";

const COMPILER_FD = 4;
const OWN = "cairn:/";
/** Followed by a specifier, "?" and the URL to resolve it from. */
const FROM = "cairn-from:";
const TYPESCRIPT = /\.([mc]?ts|tsx)$/;
const UNRESOLVED = [
  "ERR_MODULE_NOT_FOUND",
  "MODULE_NOT_FOUND",
  "ERR_UNSUPPORTED_DIR_IMPORT",
  "ERR_PACKAGE_IMPORT_NOT_DEFINED",
];

type Eventually<T> = T | Promise<T>;

/** Where the worker's own imports of packages are resolved from. */
let home: string | undefined;

function receive(size: number): Buffer {
  const buffer = Buffer.alloc(size);
  for (let filled = 0; filled < size;) {
    const count = readSync(COMPILER_FD, buffer, filled, size - filled, null);
    if (count === 0) throw new Error("the server is gone");
    filled += count;
  }
  return buffer;
}

/** Blocks, because newer releases of Node call the hooks synchronously. */
function ask(op: string, file: string, specifier?: string, url?: string): string {
  const question = Buffer.from(`size${JSON.stringify({ op, file, specifier, url, resolved: pathOf(url) })}`);
  question.writeUInt32BE(question.length - 4);
  for (let sent = 0; sent < question.length;) sent += writeSync(COMPILER_FD, question, sent);
  const { text, error } = JSON.parse(receive(receive(4).readUInt32BE()).toString()) as { text: string; error?: string };
  if (error !== undefined) throw new SyntaxError(error);
  return text;
}

function pathOf(url: string | undefined): string {
  return url?.startsWith("file:") ? fileURLToPath(url) : "";
}

function isProjectFile(path: string): boolean {
  return path !== "" && !path.includes("/node_modules/");
}

export function resolve(
  specifier: string,
  context: ResolveHookContext,
  next: (specifier: string, context?: Partial<ResolveHookContext>) => Eventually<ResolveFnOutput>,
): Eventually<ResolveFnOutput> {
  const { parentURL } = context;
  if (specifier.startsWith(OWN)) return { url: specifier, shortCircuit: true };
  if (specifier.startsWith(FROM)) {
    const [wanted = "", from = ""] = specifier.slice(FROM.length).split("?").map(decodeURIComponent);
    home ??= from;
    return next(wanted, { ...context, parentURL: from });
  }
  if (parentURL?.startsWith(OWN)) {
    if (specifier.startsWith("./")) return { url: OWN + specifier.slice(2), shortCircuit: true };
    return next(specifier, { ...context, parentURL: home ?? parentURL });
  }

  const importer = pathOf(parentURL);
  if (!isProjectFile(importer) && !TYPESCRIPT.test(importer)) return next(specifier, context);
  // "./a.js" means a.ts, even if a build has left an a.js beside it.
  const twin = specifier.replace(/^(\..*\.[mc]?)js$/, "$1ts");
  if (twin !== specifier && TYPESCRIPT.test(importer) && existsSync(new URL(twin, parentURL)))
    return next(twin, context);

  const adapted = (resolved: ResolveFnOutput): ResolveFnOutput => {
    const isPackage = !specifier.startsWith(".") && pathOf(resolved.url).includes("/node_modules/");
    const applies = isPackage && TYPESCRIPT.test(importer) && ![...context.conditions].includes("require");
    const source = applies && ask("adapter", importer, specifier, resolved.url);
    return source ? { url: `data:text/javascript,${encodeURIComponent(source)}`, shortCircuit: true } : resolved;
  };
  const otherwise = (error: unknown): ResolveFnOutput => {
    const found =
      UNRESOLVED.includes((error as NodeJS.ErrnoException).code ?? "") && ask("resolve", importer, specifier);
    if (!found) throw error;
    return adapted({ url: pathToFileURL(found).href, shortCircuit: true });
  };
  try {
    const resolved = next(specifier, context);
    return resolved instanceof Promise ? resolved.then(adapted, otherwise) : adapted(resolved);
  } catch (error) {
    return otherwise(error);
  }
}

export function load(
  url: string,
  context: LoadHookContext,
  next: (url: string, context?: Partial<LoadHookContext>) => Eventually<LoadFnOutput>,
): Eventually<LoadFnOutput> {
  if (url.startsWith(OWN)) return { format: "module", source: ask("own", url.slice(OWN.length)), shortCircuit: true };
  const path = pathOf(url);
  // TypeScript imports JSON without the attribute that Node asks for.
  const bareJson =
    path.endsWith(".json") &&
    ![...(context.conditions ?? [])].includes("require") &&
    context.importAttributes?.type === undefined;
  if (TYPESCRIPT.test(path) || (bareJson && isProjectFile(path))) {
    return { format: path.endsWith(".cts") ? "commonjs" : "module", source: ask("compile", path), shortCircuit: true };
  }
  if (isProjectFile(path)) ask("note", path);
  return next(url, context);
}

/**
 * Node gives a CommonJS module no parent if an ES module imports it. Packages such as pdf-parse then take themselves
 * for the main program, which they never do under TypeScript that has become CommonJS.
 */
function giveModulesAParent(): void {
  const worker = Object.assign(new Module("cairn-worker"), { filename: `${process.cwd()}/cairn-worker` });
  const prototype = Module.prototype as unknown as { load: (this: { parent?: unknown }, file: string) => void };
  const { load: loadModule } = prototype;
  prototype.load = function (file) {
    this.parent ??= worker;
    loadModule.call(this, file);
  };
}

export async function start(): Promise<void> {
  giveModulesAParent();
  // `node -e` defines these, and they would make packages take their modules for CommonJS.
  for (const name of ["module", "exports", "require", "__filename", "__dirname"])
    Reflect.deleteProperty(globalThis, name);
  // It also makes a global of each built-in module. Only these three are globals in every program.
  for (const name of Module.builtinModules)
    if (!["console", "crypto", "process"].includes(name)) Reflect.deleteProperty(globalThis, name);
  process.execArgv = [];
  const { registerHooks } = Module as { registerHooks?: (hooks: object) => void };
  if (registerHooks) registerHooks({ resolve, load });
  else Module.register(import.meta.url);
  await import(`${OWN}main.ts`);
}
