// Imports the objects that langgraph.json refers to.

import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

import { type Json, type Link, UnsupportedLibraryError } from "./link.ts";
import { tracebackOf } from "./logging.ts";

const LIBRARY = "@langchain/langgraph";

export interface Reference {
  reference: string;
  file: string;
  attribute: string;
}

/** What a key of langgraph.json refers to cannot be loaded. */
export class LoadError extends Error {}

export function explain(error: unknown): string {
  for (const raised of [error, (Object(error) as Error).cause])
    if (raised instanceof UnsupportedLibraryError) return raised.message;
  if (!(error instanceof LoadError)) return `${process.execPath} cannot run LangGraph:\n\n${tracebackOf(error)}`;
  return error.cause === undefined ? error.message : `${error.message} failed to load:\n\n${tracebackOf(error.cause)}`;
}

let server: Link | undefined;

/** Lets the server name the part that was loading if the process dies or hangs. */
export function reportLoadingTo(link: Link): void {
  server = link;
}

export async function loading<T>(key: string, reference: string, make: () => Promise<T>): Promise<T> {
  const part = `${key} (${reference})`;
  server?.send({ op: "loading", args: part });
  try {
    return await make();
  } catch (cause) {
    throw new LoadError(part, { cause });
  }
}

/** Imports a package as the given file would. */
export function importFrom(file: string, specifier: string): Promise<Json> {
  return import(
    `cairn-from:${encodeURIComponent(specifier)}?${encodeURIComponent(pathToFileURL(file).href)}`
  ) as Promise<Json>;
}

/** Makes the project's copy of LangGraph the worker's, and returns its version. */
export async function findLibrary(files: string[]): Promise<string> {
  for (const file of files) {
    let manifest;
    try {
      manifest = createRequire(file).resolve(`${LIBRARY}/package.json`);
    } catch {
      continue;
    }
    const { version } = JSON.parse(readFileSync(manifest, "utf8")) as { version: string };
    if (version.startsWith("0."))
      throw new LoadError(`${manifest} is of version ${version}, and Cairn needs ${LIBRARY} 1.0 or newer`);
    await importFrom(manifest, LIBRARY);
    return version;
  }
  throw new LoadError(`${files[0]} cannot import ${LIBRARY}. Install the project's packages, or use \`cairn dev\``);
}

export async function load({ file, attribute }: Reference): Promise<unknown> {
  const module = (await import(pathToFileURL(file).href)) as Json;
  // Of a CommonJS module, the default export is all that it exports.
  const inner = Object(module.default) as Json;
  const exports = inner.__esModule || !(attribute in module) ? { ...module, ...inner } : module;
  if (exports[attribute] === undefined) {
    throw new Error(`${file} has no export ${JSON.stringify(attribute)}; it has: ${Object.keys(module).join(", ")}`);
  }
  return exports[attribute];
}

/** The server adds the project's imported files to this. It does not see those that were required. */
export function fingerprint(facts: string[]): string {
  const digest = createHash("sha256").update(facts.join("\0"));
  for (const file of Object.keys(createRequire(process.execPath).cache).sort()) {
    if (file.startsWith("/") && !file.includes("/node_modules/")) digest.update(readFileSync(file));
  }
  return digest.digest("hex");
}
