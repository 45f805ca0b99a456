// Drives the page in Chromium. e2e/test_use_stream.py starts the server, whose model repeats what it is told.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { after, describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";

import { Client } from "@langchain/langgraph-sdk";
import { chromium } from "playwright-core";
import { build, preview } from "vite";

const { VITE_CAIRN_URL: apiUrl, GATES } = process.env;
assert.ok(apiUrl, "VITE_CAIRN_URL is not set: run `scripts/with-services pytest e2e/test_use_stream.py`");
const client = new Client({ apiUrl, apiKey: null });

const config = { logLevel: "error", build: { outDir: join(GATES, "page") }, preview: { host: "127.0.0.1", port: 0 } };
await build(config);
const site = await preview(config);
const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
after(() => Promise.all([browser.close(), site.close()]));

async function becomes(read, expected) {
  const deadline = Date.now() + 60_000;
  while (!isDeepStrictEqual(await read(), expected) && Date.now() < deadline) await setTimeout(50);
  assert.deepEqual(await read(), expected);
}

/** The model stops before the gate's word until the gate is opened. */
function newGate() {
  const word = `gate-${randomUUID()}`;
  return { word, open: () => writeFile(join(GATES, word), "") };
}

async function openChat(t, query) {
  const page = await browser.newPage();
  page.setDefaultTimeout(60_000);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  t.after(async () => {
    errors.push(...(await page.getByRole("alert").allTextContents()));
    await page.close();
    assert.deepEqual(errors, []);
  });
  await page.goto(`${site.resolvedUrls.local[0]}?${query}`);
  const press = (name) => page.getByRole("button", { name, exact: true }).last().click();
  const thread = () => new URL(page.url()).searchParams.get("thread");
  const view = () =>
    page.locator("main").evaluate((main) => ({
      texts: [...main.querySelectorAll("article p")].map((text) => text.textContent.trim()).filter(Boolean),
      busy: main.ariaBusy === "true",
    }));
  return {
    page,
    press,
    thread,
    streams: (...texts) => becomes(view, { texts, busy: true }),
    rests: (...texts) => becomes(view, { texts, busy: false }),
    runs: async () => (await client.runs.list(thread())).map((run) => run.status).reverse(),
    async send(text) {
      await page.getByLabel("Message", { exact: true }).fill(text);
      await press("Send");
    },
  };
}

// Each hook meets both languages, and the thread protocol both of its transports.
for (const query of [
  "assistant=py_agent&hook=sdk",
  "assistant=js_agent&hook=sdk",
  "assistant=py_agent&hook=react",
  "assistant=js_agent&hook=react&transport=websocket",
]) {
  const followsRuns = query.includes("hook=sdk");

  describe(query, () => {
    test("streams tokens, and carries on after a reload in mid-answer", async (t) => {
      const chat = await openChat(t, query);
      const [first, second] = [newGate(), newGate()];
      const text = `<b>one</b> ${first.word} two ${second.word} three`;
      await chat.send("hello");
      await chat.rests("hello", "Echo: hello");
      await chat.send(text);
      await chat.streams("hello", "Echo: hello", text, "Echo: <b>one</b>");

      await chat.page.reload();
      await chat.streams("hello", "Echo: hello", text, "Echo: <b>one</b>");
      await first.open();
      await chat.streams("hello", "Echo: hello", text, `Echo: <b>one</b> ${first.word} two`);
      await second.open();
      await chat.rests("hello", "Echo: hello", text, `Echo: ${text}`);
      assert.deepEqual(await chat.runs(), ["success", "success"]);
    });

    test("approves an interrupt, also one that was asked before a reload", async (t) => {
      const chat = await openChat(t, query);
      const approved = ["call refund lamp", "approve lamp", "Result: approve lamp"];
      await chat.send("call refund lamp");
      assert.equal(await chat.page.getByLabel("Approval").locator("code").textContent(), 'refund({"text":"lamp"})');
      await chat.press("Approve");
      await chat.rests(...approved);

      await chat.send("call refund boots");
      await chat.page.getByLabel("Approval").getByText("boots").waitFor();
      await chat.page.reload();
      await chat.press("Reject");
      await chat.rests(...approved, "call refund boots", "reject boots", "Result: reject boots");
      assert.equal(await chat.page.getByLabel("Approval").count(), 0);
    });

    test("edits a message into a branch, and stops a run", async (t) => {
      const chat = await openChat(t, query);
      await chat.send("one");
      await chat.rests("one", "Echo: one");
      await chat.send("two");
      await chat.rests("one", "Echo: one", "two", "Echo: two");
      const before = await client.threads.getState(chat.thread());

      await chat.press("Edit");
      await chat.page.getByLabel("Edited message").fill("deux");
      await chat.press("Save");
      const edited = ["one", "Echo: one", "deux", "Echo: deux"];
      await chat.rests(...edited);
      const kept = await client.threads.getState(chat.thread(), before.checkpoint);
      assert.deepEqual(kept.values, before.values);
      if (followsRuns) {
        await chat.press("Version 1");
        await chat.rests("one", "Echo: one", "two", "Echo: two");
        await chat.press("Version 2");
        await chat.rests(...edited);
      }

      const text = `half ${newGate().word}`;
      await chat.send(text);
      await chat.streams(...edited, text, "Echo: half");
      await chat.press("Stop");
      await becomes(chat.runs, ["success", "success", "success", "interrupted"]);
      await chat.page.reload();
      // A replay has the half answer, which @langchain/react goes on showing after the saved messages.
      const half = followsRuns ? [] : ["Echo: half"];
      await chat.rests(...edited, text, ...half);
      await chat.send("more");
      await chat.rests(...edited, text, "more", "Echo: more", ...half);
      assert.equal((await client.threads.getState(chat.thread())).values.messages.length, edited.length + 3);
    });
  });
}
