import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { client, collect, dataOf, eventually, newGate, newThread } from "./support.js";

const { threads, runs } = client;
const input = { log: [] };
const done = ["first", "second"];

async function heldRun(options) {
  const thread = await newThread();
  const { gate, open } = newGate();
  const { run_id: run } = await runs.create(thread, "steps", { input: { gate }, durability: "sync", ...options });
  await eventually(async () => (await threads.getState(thread)).next.includes("second"));
  return { thread, run, open };
}

test("wait names its run, which is then listed and deleted", async () => {
  const thread = await newThread();
  let created;
  const result = await runs.wait(thread, "steps", { input, onRunCreated: (ids) => (created = ids) });
  assert.deepEqual(result.log, done);
  assert.equal(created.thread_id, thread);
  assert.equal((await runs.get(thread, created.run_id)).status, "success");
  assert.deepEqual(await runs.list(thread, { status: "success", select: ["run_id"] }), [{ run_id: created.run_id }]);
  await runs.delete(thread, created.run_id);
  assert.deepEqual(await runs.list(thread), []);
});

test("a stateless run streams several modes", async () => {
  const parts = await collect(runs.stream(null, "steps", { input, streamMode: ["values", "updates", "custom"] }));
  assert.equal(parts[0].event, "metadata");
  assert.deepEqual(dataOf(parts, "custom"), [{ progress: 1 }]);
  assert.deepEqual(dataOf(parts, "updates"), [{ first: { log: ["first"] } }, { second: { log: ["second"] } }]);
  assert.deepEqual(parts.at(-1).data, { log: done });
});

test("a model's answer streams token by token", async () => {
  const request = { input: { messages: [{ role: "user", content: "good day" }] }, streamMode: "messages-tuple" };
  const tuples = dataOf(await collect(runs.stream(await newThread(), "chat", request)), "messages");
  assert.ok(tuples.length > 3);
  assert.equal(tuples.map(([chunk]) => chunk.content).join(""), "You said good day");
  assert.ok(tuples.every(([, metadata]) => metadata.langgraph_node === "answer"));
});

test("a subgraph's events carry its namespace", async () => {
  const parts = await collect(runs.stream(null, "nested", { input, streamMode: "updates", streamSubgraphs: true }));
  const inner = parts.filter((part) => part.event.startsWith("updates|inner:"));
  assert.deepEqual(inner.flatMap((part) => Object.keys(part.data)), done);
});

test("join waits for a background run, and a busy thread can refuse another", async () => {
  const { thread, run, open } = await heldRun();
  await assert.rejects(runs.create(thread, "steps", { input, multitaskStrategy: "reject" }), { status: 409 });
  const joined = runs.join(thread, run);
  await open();
  assert.deepEqual((await joined).log, done);
  assert.deepEqual((await runs.join(thread, run)).log, done);
});

test("joinStream carries on after lastEventId", async () => {
  const { thread, run, open } = await heldRun({ streamMode: ["updates", "custom"], streamResumable: true });
  const seen = [];
  for await (const part of runs.joinStream(thread, run, { lastEventId: "-1" })) {
    seen.push(part);
    if (part.event === "updates") break;
  }
  await open();
  const rest = await collect(runs.joinStream(thread, run, { lastEventId: seen.at(-1).id }));
  assert.deepEqual(dataOf(rest, "updates"), [{ second: { log: ["second"] } }]);
  assert.deepEqual([...seen, ...rest], await collect(runs.joinStream(thread, run, { lastEventId: "-1" })));

  const custom = await collect(runs.joinStream(thread, run, { lastEventId: "-1", streamMode: ["custom"] }));
  assert.deepEqual([dataOf(custom, "custom"), dataOf(custom, "updates")], [[{ progress: 1 }], []]);
});

test("createBatch makes a run for each payload", async () => {
  const payloads = ["a", "b"].map((name) => ({ assistantId: "steps", input: { log: [name] }, metadata: { name } }));
  const made = await runs.createBatch(payloads);
  assert.deepEqual(made.map((run) => [run.metadata.name, run.kwargs.input.log]), [["a", ["a"]], ["b", ["b"]]]);
  assert.notEqual(made[0].thread_id, made[1].thread_id);
});

test("createBatch honours options, which the SDK leaves in camel case", async () => {
  const [run] = await runs.createBatch([{ assistantId: "steps", input, onCompletion: "keep", interruptBefore: ["second"] }]);
  assert.deepEqual((await runs.join(run.thread_id, run.run_id)).log, ["first"]);
  assert.deepEqual((await threads.getState(run.thread_id)).next, ["second"]);
});

test("cancel keeps finished steps, and rollback drops them", async () => {
  const kept = await heldRun();
  await runs.cancel(kept.thread, kept.run, true);
  assert.equal((await runs.get(kept.thread, kept.run)).status, "interrupted");
  assert.deepEqual((await threads.getState(kept.thread)).values.log, ["first"]);

  const dropped = await heldRun();
  await runs.cancel(dropped.thread, dropped.run, true, "rollback");
  await assert.rejects(runs.get(dropped.thread, dropped.run), { status: 404 });
  assert.deepEqual(await threads.getHistory(dropped.thread), []);
});

test("cancelMany stops the runs that it names", async () => {
  const { thread, run } = await heldRun();
  await runs.cancelMany({ threadId: thread, runIds: [run] });
  await eventually(async () => (await runs.get(thread, run)).status === "interrupted");
});

test("an interrupt is shown everywhere, and false is an answer", async () => {
  const thread = await newThread();
  const { __interrupt__: interrupts } = await runs.wait(thread, "steps", { input: { ask: "Go on?" } });
  assert.deepEqual(interrupts.map((one) => one.value), ["Go on?"]);
  assert.deepEqual((await threads.getState(thread)).tasks[0].interrupts, interrupts);
  const paused = await threads.get(thread);
  assert.deepEqual([paused.status, Object.values(paused.interrupts)], ["interrupted", [interrupts]]);
  assert.deepEqual((await runs.wait(thread, "steps", { command: { resume: false } })).log, ["first", false]);
});

test("an interrupt in a subgraph is answered by its id", async () => {
  const thread = await newThread();
  await runs.wait(thread, "nested", { input: { ask: "Go on?" } });
  const [task] = (await threads.getState(thread, undefined, { subgraphs: true })).tasks;
  assert.deepEqual(task.state.next, ["second"]);
  const command = { resume: { [task.interrupts[0].id]: "yes" } };
  assert.deepEqual((await runs.wait(thread, "nested", { command })).log, ["first", "yes"]);
});

test("a graph's error reaches wait, the stream and the thread", async () => {
  const thread = await newThread();
  const request = { input: { fail: "out of stock" } };
  await assert.rejects(runs.wait(thread, "steps", request), /ValueError: out of stock/);
  assert.equal((await threads.get(thread)).status, "error");
  const [error] = dataOf(await collect(runs.stream(null, "steps", request)), "error");
  assert.deepEqual([error.error, error.message], ["ValueError", "out of stock"]);
});

test("a refused request throws with its status and cause", async () => {
  await assert.rejects(runs.wait(null, "nobody", { input }), { status: 404, message: /nobody/ });
  await assert.rejects(collect(runs.stream(randomUUID(), "steps", { input })), { status: 404, message: /thread/ });
  await assert.rejects(runs.create(null, "steps", { durability: "soon" }), { status: 422, message: /durability/ });
});
