// e2e/test_threads_stream.py starts the server, whose model repeats what it is told.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { describe, test } from "node:test";

import { Client } from "@langchain/langgraph-sdk";
import { StreamController } from "@langchain/langgraph-sdk/stream";
import { StreamOrchestrator } from "@langchain/langgraph-sdk/ui";

import { client, collect, eventually } from "../support.js";

const saying = (content) => ({ messages: [{ role: "user", content }] });
const texts = ({ messages }) => messages.map((message) => message.text);
const said = async (messages) => Promise.all((await collect(messages)).map((message) => message.text));

/** The model stops before the gate's word until the gate is opened. */
function newGate() {
  const word = `gate-${randomUUID()}`;
  return { word, open: () => writeFile(join(process.env.GATES, word), "") };
}

/** Starts a run once the readers have subscribed. On a WebSocket the SDK ends those that a run's end overtakes. */
async function follow(thread, text, ...readers) {
  void thread.output;
  await thread.subscribe(["lifecycle"]);
  await thread.run.start({ input: saying(text) });
  return Promise.all(readers);
}

/** A client whose connections can be cut. */
async function behindProxy(t) {
  const { hostname, port } = new URL(process.env.CAIRN_TEST_URL);
  const sockets = [];
  const proxy = createServer((near) => {
    const far = connect(port, hostname);
    for (const socket of [near, far]) sockets.push(socket.on("error", () => {}));
    near.pipe(far).pipe(near);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const cut = () => sockets.splice(0).forEach((socket) => socket.destroy());
  t.after(() => {
    proxy.close();
    cut();
  });
  return { cut, client: new Client({ apiUrl: `http://127.0.0.1:${proxy.address().port}`, apiKey: null }) };
}

for (const language of ["py", "js"]) {
  test(`the engine of the run-scoped useStream binds a subagent of ${language} and sees it fail`, async (t) => {
    const accessors = { getClient: () => client, getAssistantId: () => `${language}_agent`, getMessagesKey: () => "messages" };
    const stream = new StreamOrchestrator({ filterSubagentMessages: true, throttle: false }, accessors);
    t.after(() => stream.dispose());
    const states = [];
    stream.subscribe(() => states.push(...stream.subagents.values()));
    stream.trackStreamMode("messages-tuple", "values");
    const gate = newGate();
    const run = stream.submit(saying(`call task half ${gate.word} boom`), { streamSubgraphs: true });
    await eventually(() => [...stream.subagents.values()][0]?.messages.at(-1)?.content === "Echo: half ");
    const [running] = stream.subagents.values();
    assert.equal(running.status, "running");
    assert.match(running.namespace.join("|"), /^tools:[\w-]+$/);
    await gate.open();
    await run;
    assert.equal(states.find((state) => state.status === "error")?.error, "the model broke");
  });

  for (const transport of ["sse", "websocket"]) {
    const open = (t, graph, through = client) => {
      const thread = through.threads.stream({ assistantId: `${language}_${graph}`, transport, reconnectDelayMs: () => 10 });
      t.after(() => thread.close());
      return thread;
    };

    describe(`${language} over ${transport}`, { timeout: 120_000 }, () => {
      test("tool calls", async (t) => {
        const thread = open(t, "agent");
        const [updates, messages] = await follow(thread, "call shout quiet", collect(thread.toolCalls), said(thread.messages));
        // The SDK gives a call when it starts, and again when it ends.
        const calls = updates.slice(0, 1);
        assert.deepEqual(new Set(updates.map((call) => call.id)), new Set([calls[0].id]));
        assert.deepEqual(calls.map((call) => [call.name, call.input]), [["shout", { text: "quiet" }]]);
        assert.equal(await calls[0].output, "QUIET");
        assert.deepEqual(messages, ["", ...(language === "py" ? ["QUIET"] : []), "Result: QUIET"]);
        assert.equal(texts(await thread.output).at(-1), "Result: QUIET");
        assert.equal((await thread.state.get({ namespace: [] })).values.messages.length, 4);
      });

      test("subgraphs", async (t) => {
        const thread = open(t, "nested");
        const gate = newGate();
        await thread.run.start({ input: saying(gate.word) });
        const seen = [];
        for await (const subgraph of thread.subgraphs) {
          const { value: message } = await subgraph.messages[Symbol.asyncIterator]().next();
          await gate.open();
          seen.push([subgraph.name, await message.text]);
        }
        assert.deepEqual(seen, [["inner", `Echo: ${gate.word}`]]);
        assert.deepEqual((await thread.agent.getTree()).tree.children.map((child) => child.graph_name), ["inner"]);
      });

      test("messages of parallel nodes stay apart", async (t) => {
        const thread = open(t, "chorus");
        const [messages] = await follow(thread, "hi", said(thread.messages));
        assert.deepEqual(messages.sort(), ["Echo: 1 2 3 4 5", "Echo: a b c d e"]);
      });

      test("interrupts", async (t) => {
        const thread = open(t, "nested_ask");
        await thread.run.start({ input: saying("hi") });
        await thread.output;
        const [{ interruptId, namespace, payload }] = thread.interrupts;
        assert.deepEqual([thread.interrupted, payload], [true, "sure"]);
        const events = [];
        thread.onEvent((event) => events.push(event));
        await thread.input.respond({ namespace, interrupt_id: interruptId, response: "yes" });
        await eventually(() => events.some(({ params }) => params.namespace.length === 0 && params.data.event === "completed"));
        assert.equal(events.findLast((event) => event.method === "values").params.data.messages[1].content, "sure=yes");
        await assert.rejects(thread.input.respond({ namespace, interrupt_id: interruptId, response: "no" }), { code: "no_such_interrupt" });
      });

      test("a reconnect neither loses nor repeats", async (t) => {
        const proxy = await behindProxy(t);
        const thread = open(t, "agent", proxy.client);
        const gate = newGate();
        await thread.run.start({ input: saying(`one ${gate.word} two`) });
        const tokens = [];
        for await (const message of thread.messages) {
          for await (const token of message.text) {
            tokens.push(token);
            if (token !== "one ") continue;
            proxy.cut();
            await gate.open();
          }
        }
        assert.deepEqual(tokens, ["Echo: ", "one ", `${gate.word} `, "two"]);
        assert.equal(texts(await thread.output).at(-1), tokens.join(""));
      });

      test("the controller of the UI hooks forks from a message's checkpoint", async (t) => {
        const controller = new StreamController({ client, assistantId: `${language}_agent`, transport });
        t.after(() => controller.dispose());
        const shown = () => texts(controller.rootStore.getSnapshot());
        const send = async (text, options) => {
          await controller.submit(saying(text), options);
          await eventually(() => shown().at(-1) === `Echo: ${text}`);
        };
        await send("one");
        await send("two");
        const { id } = controller.rootStore.getSnapshot().messages[2];
        await send("deux", { forkFrom: controller.messageMetadataStore.getSnapshot().get(id).parentCheckpointId });
        assert.deepEqual(shown(), ["one", "Echo: one", "deux", "Echo: deux"]);
      });
    });
  }
}
