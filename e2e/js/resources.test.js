import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { client, newThread } from "./support.js";

const { assistants, threads, runs } = client;

test("an assistant is versioned, found and deleted", async () => {
  const metadata = { team: randomUUID() };
  const made = await assistants.create({ graphId: "chat", name: "Greeter", context: { greeting: "Hi" }, metadata });
  const id = made.assistant_id;
  assert.deepEqual(await assistants.get(id), made);
  await assert.rejects(assistants.create({ graphId: "chat", assistantId: id }), { status: 409 });
  assert.deepEqual(await assistants.create({ graphId: "chat", assistantId: id, ifExists: "do_nothing" }), made);

  const greet = async () => (await runs.wait(null, id, { input: { messages: ["Ada"] } })).messages.at(-1).content;
  assert.equal((await assistants.update(id, { context: { greeting: "Ahoy" } })).version, 2);
  assert.equal(await greet(), "Ahoy Ada");
  assert.deepEqual((await assistants.getVersions(id)).map((one) => one.version), [2, 1]);
  assert.equal((await assistants.setLatest(id, 1)).version, 1);
  assert.equal(await greet(), "Hi Ada");

  assert.deepEqual(await assistants.search({ metadata, name: "greet", select: ["name"] }), [{ name: "Greeter" }]);
  assert.equal(await assistants.count({ metadata }), 1);
  assert.equal((await assistants.search({ limit: 1, includePagination: true })).next, "1");
  await assistants.delete(id);
  await assert.rejects(assistants.get(id), { status: 404 });
});

test("an assistant describes its graph", async () => {
  const [{ assistant_id: id }] = await assistants.search({ graphId: "nested" });
  const nodes = async (xray) => (await assistants.getGraph(id, { xray })).nodes.map((node) => node.id);
  assert.ok((await nodes(false)).includes("inner"));
  assert.ok((await nodes(true)).includes("inner:first"));
  assert.equal((await assistants.getSchemas(id)).state_schema.properties.log.type, "array");
  assert.deepEqual(Object.keys(await assistants.getSubgraphs(id, { recurse: true })), ["inner"]);
  assert.deepEqual(Object.keys(await assistants.getSubgraphs(id, { namespace: "inner" })), ["inner"]);
});

test("a thread is seeded, patched, found and deleted", async () => {
  const metadata = { team: randomUUID() };
  const supersteps = [{ updates: [{ values: { log: ["seed"] }, asNode: "first" }] }];
  const id = await newThread({ graphId: "steps", metadata, supersteps });
  assert.deepEqual((await threads.getState(id)).next, ["second"]);
  await assert.rejects(threads.create({ threadId: id }), { status: 409 });

  await threads.update(id, { metadata: { a: 1 } });
  await threads.patchState(id, { b: 2 });
  const { a, b, team } = (await threads.get(id)).metadata;
  assert.deepEqual([a, b, team], [1, 2, metadata.team]);

  const search = { metadata, values: { log: ["seed"] }, select: ["thread_id"], extract: { last: "values.log[-1]" } };
  assert.deepEqual(await threads.search(search), [{ thread_id: id, extracted: { last: "seed" } }]);
  assert.equal(await threads.count({ metadata }), 1);
  await threads.delete(id);
  await assert.rejects(threads.get(id), { status: 404 });
});

test("history pages, and an old checkpoint is read, edited and run", async () => {
  const id = await newThread();
  await runs.wait(id, "steps", { input: { log: ["in"] } });
  const history = await threads.getHistory(id);
  assert.deepEqual(history.map((state) => state.metadata.step), [2, 1, 0, -1]);
  assert.deepEqual(await threads.getState(id), history[0]);
  const before = { configurable: { checkpoint_id: history[1].checkpoint.checkpoint_id } };
  assert.deepEqual(await threads.getHistory(id, { before, limit: 1 }), [history[2]]);
  assert.deepEqual(await threads.getHistory(id, { metadata: { source: "input" } }), [history[3]]);

  const { checkpoint } = history[1];
  assert.deepEqual((await threads.getState(id, checkpoint)).values, { log: ["in", "first"] });
  assert.deepEqual((await threads.getState(id, checkpoint.checkpoint_id)).next, ["second"]);
  const fork = await threads.updateState(id, { values: { log: ["edit"] }, checkpoint, asNode: "first" });
  const result = await runs.wait(id, "steps", { checkpointId: fork.configurable.checkpoint_id });
  assert.deepEqual(result.log, ["in", "first", "edit", "second"]);
});

test("state and history give only what is selected", async () => {
  const id = await newThread();
  await runs.wait(id, "steps", { input: { log: [], ask: "" } });
  const state = await threads.getState(id, undefined, { select: ["next", "values.log"] });
  assert.deepEqual(state, { next: [], values: { log: ["first", "second"] } });
  const [newest] = await threads.getHistory(id, { select: ["checkpoint", "tasks"] });
  assert.deepEqual(Object.keys(newest).sort(), ["checkpoint", "tasks"]);
});
