import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { client, newThread } from "./support.js";

const { store, crons, threads, runs } = client;

test("an item is put, found and deleted", async () => {
  const namespace = [randomUUID(), "notes"];
  await store.putItem(namespace, "a", { rank: 1 });
  await store.putItem(namespace, "b", { rank: 2 }, { ttl: 60 });
  const item = await store.getItem(namespace, "a", { refreshTtl: false });
  assert.deepEqual([item.namespace, item.key, item.value], [namespace, "a", { rank: 1 }]);
  assert.ok(Date.parse(item.createdAt));

  const { items } = await store.searchItems([namespace[0]], { filter: { rank: { $gt: 1 } } });
  assert.deepEqual(items.map((one) => one.key), ["b"]);
  assert.deepEqual(await store.listNamespaces({ prefix: [namespace[0]] }), { namespaces: [namespace] });
  await store.deleteItem(namespace, "a");
  assert.equal(await store.getItem(namespace, "a"), null);
});

test("a cron is made, changed, found and deleted", async () => {
  const thread = await newThread();
  const yearly = { schedule: "0 9 1 1 *", input: { log: [] } };
  const onThread = await crons.createForThread(thread, "steps", { ...yearly, timezone: "Asia/Tokyo" });
  assert.match(new Date(onThread.next_run_date).toISOString(), /-01-01T00:00:00/);
  const stateless = await crons.create("steps", { ...yearly, onRunCompleted: "keep" });
  assert.deepEqual([stateless.thread_id, stateless.on_run_completed], [null, "keep"]);

  assert.equal((await crons.update(stateless.cron_id, { enabled: false })).enabled, false);
  assert.deepEqual(await crons.search({ enabled: false, select: ["cron_id"] }), [{ cron_id: stateless.cron_id }]);
  assert.equal(await crons.count({ threadId: thread }), 1);
  await crons.delete(onThread.cron_id);
  await crons.delete(stateless.cron_id);
  assert.deepEqual(await crons.search(), []);
});

test("a copy goes its own way, and prune keeps the latest state or nothing", async () => {
  const source = await newThread();
  await runs.wait(source, "steps", { input: { ask: "Go on?" } });
  const { thread_id: copy } = await threads.copy(source);
  assert.deepEqual((await runs.wait(copy, "steps", { command: { resume: "yes" } })).log, ["first", "yes"]);
  assert.equal((await threads.get(source)).status, "interrupted");

  assert.deepEqual(await threads.prune([copy], { strategy: "keep_latest" }), { pruned_count: 1 });
  assert.deepEqual((await threads.getHistory(copy)).map((state) => state.values.log), [["first", "yes"]]);
  assert.deepEqual(await threads.prune([source]), { pruned_count: 1 });
  await assert.rejects(threads.get(source), { status: 404 });
});
