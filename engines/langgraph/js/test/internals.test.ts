// What the worker does when a release of LangGraph has changed one of the private names that it relies on.
// To the worker that is the same as spelling the name wrongly itself, so each case loads an internals.ts that does.

import { mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { HumanMessage } from "@langchain/core/messages";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";

const HOME = fileURLToPath(new URL("..", import.meta.url));
const FILES = [join(HOME, "package.json")];
const AUTH = `import { Auth } from "@langchain/langgraph-sdk/auth";
export const auth = new Auth().authenticate(() => "user");`;

afterEach(() => void vi.unstubAllEnvs());

function misspelled(name: string): string {
  return `${name.slice(0, -1)}X${name.slice(-1)}`;
}

/** Runs every check in a newly loaded worker, and returns its warnings and its serializer. */
async function loadWith(name?: string, credentials = true) {
  const folder = mkdtempSync(join(tmpdir(), "cairn-worker-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  symlinkSync(join(HOME, "node_modules"), join(folder, "node_modules"));
  writeFileSync(join(folder, "rules.mjs"), AUTH);
  let source = readFileSync(join(HOME, "src/internals.ts"), "utf8").replaceAll('from "./', `from "${HOME}src/`);
  if (name) {
    expect(source).toContain(name);
    source = source.replaceAll(name, misspelled(name));
  }
  writeFileSync(join(folder, "internals.ts"), source);

  const warnings: string[] = [];
  vi.resetModules();
  vi.doMock("../src/logging.ts", () => ({ log: (_: string, line: string) => warnings.push(line) }));
  const internals = await import(/* @vite-ignore */ join(folder, "internals.ts"));
  vi.doMock("../src/internals.ts", () => internals);
  const own = (module: string) => import(/* @vite-ignore */ join(HOME, "src", `${module}.ts`));

  (await own("loopback")).connectClients({ url: "http://unused.invalid", token: "unused" });
  await (await own("auth")).loadAuth({ file: join(folder, "rules.mjs"), attribute: "auth" });
  await (await own("library_checks")).checkLibrary(FILES);
  const { guardTraces, guardingCredentials } = await own("credentials");
  await guardTraces(FILES);
  const { run } = await guardingCredentials({ run: () => undefined }, { files: FILES, credentials });
  const runAsUser = () => run(undefined, { config: { configurable: { cairn_private: "" } } });
  return { warnings, runAsUser, serializer: (await own("serializer")).serializer };
}

test("the installed libraries pass every check", async () => {
  expect((await loadWith()).warnings).toEqual([]);
});

test("a server without credentials starts with an unguarded RemoteGraph, but runs nothing for a user", async () => {
  const { runAsUser } = await loadWith("_sanitizeConfig", false);
  await expect(runAsUser()).rejects.toThrow("credentials");
});

test.each([
  ["~handlerCache", "authorization"],
  ["versions_seen", "a retry stops at its breakpoints"],
  ["counters_since_delta_snapshot", "a prune keeps"],
  ["_sanitizeConfig", "credentials"],
  ["langgraph_api:url", "acts as its user"],
  ["langgraph_api:fetch", "acts as its user"],
  ["_streamIterator", "keeps its last step"],
  ["_validateInput", "earlier updates"],
  ["_updateAsTuples", "earlier updates"],
  ["getNode", "a node has begun"],
  ["bound", "a cancel waits"],
  ["lg_is_pregel", "graphs are recognized"],
  ["lg_name", "Sends"],
  ["_getType", "messages"],
  ["lc_kwargs", "messages"],
  ["streamChannelsAsIs", "output schema"],
  ["branches", "conditional edge"],
  ["streamTransformers", "stream transformers"],
  ["createGraphRunStream", "stream transformers"],
  ["StreamMessagesHandler", "tokens"],
  ["unable to serialize", "fails its run"],
  ["__pregel_checkpointer", "reaches the subgraph"],
  ["__pregel_resuming", "input on a retry"],
  ["__pregel_scratchpad", "an answer reaches"],
  ["__pregel_strict_resume", "strict_resume"],
  ["__pregel_tasks", "removed node"],
  ["branch:to:", "removed node"],
  ["join:", "removed node"],
  ["__interrupt__", "an answer reaches"],
  ["__resume__", "an answer reaches"],
  ["__error__", "a failed node"],
  ["00000000-0000-0000-0000-000000000000", "a command once"],
])("without %s the worker refuses to work", async (name, guarantee) => {
  const message = new RegExp(
    `${misspelled(name)}.* in @langchain/\\S+ \\d+\\.\\d+.*cannot guarantee .*${guarantee}`,
    "s",
  );
  await expect(loadWith(name)).rejects.toThrow(message);
});

test("a tracer that cannot be filtered stops the start if tracing is on", async () => {
  vi.stubEnv("LANGSMITH_TRACING", "true");
  const send = vi.spyOn(globalThis, "fetch").mockRejectedValue(new Error("the checks must not be traced"));
  onTestFinished(() => send.mockRestore());
  await expect(loadWith("copyWithTracingConfig")).rejects.toThrow(/copyWithTracing.*cannot guarantee .*headers/);
  expect(send).not.toHaveBeenCalled();
  expect(process.env.LANGSMITH_TRACING).toBe("true");
});

test.each([
  ['"type":"constructor', "load more slowly"],
  ["_inputDefinition", "input schema"],
  ["_validateContext", "cairn check"],
  ["graph:step:", "no spans"],
  ["~__pregel_push", "timelines"],
  ["pregelTaskId", "thrown object"],
  ["lg:fetch_implementation", "child run"],
  ["copyWithTracingConfig", "traces"],
])("without %s the worker warns once, and stores chats as before", async (name, consequence) => {
  const { warnings, serializer } = await loadWith(name);
  expect(warnings).toEqual([expect.stringMatching(new RegExp(`${misspelled(name)}.*${consequence}`))]);
  const chat = Array.from({ length: 20 }, (_, id) => new HumanMessage({ content: "text", id: String(id) }));
  expect(await serializer.loadsTyped(...(await serializer.dumpsTyped(chat)))).toEqual(chat);
});
