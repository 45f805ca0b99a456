// The AI SDK's transport. e2e/test_frontends.py starts the server, whose model repeats what it is told.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { LangSmithDeploymentTransport, toUIMessageStream } from "@ai-sdk/langchain";
import { Client } from "@langchain/langgraph-sdk";
import { readUIMessageStream } from "ai";

import { apiUrl, newGate } from "./support.js";

/** Returns the parts of the answer, as useChat would hold them. */
async function partsOf(stream, onUpdate = () => {}) {
  let parts;
  for await (const message of readUIMessageStream({ stream, terminateOnError: true })) {
    parts = message.parts.filter((part) => part.type !== "step-start");
    onUpdate(parts);
  }
  return parts;
}

async function send(graphId, text, onUpdate) {
  const transport = new LangSmithDeploymentTransport({ url: apiUrl, graphId });
  const messages = [{ id: "1", role: "user", parts: [{ type: "text", text }] }];
  return partsOf(await transport.sendMessages({ messages }), onUpdate);
}

for (const graphId of ["py_agent", "js_agent"]) {
  describe(graphId, { timeout: 120_000 }, () => {
    test("text arrives while the model is still writing", async () => {
      const gate = newGate();
      const [answer, ...others] = await send(graphId, `hello ${gate.word}`, (parts) => parts[0]?.text && gate.open());
      assert.deepEqual([answer.text, answer.state, others], [`Echo: hello ${gate.word}`, "done", []]);
    });

    test("a tool call has its arguments and its result", async () => {
      const [call, answer] = await send(graphId, "call shout quietly");
      assert.deepEqual([call.toolName, call.input, call.output], ["shout", { text: "quietly" }, "QUIETLY"]);
      assert.equal(answer.text, "Result: QUIETLY");
    });

    // The transport uses no thread, so it has no way to answer.
    test("an interrupt ends the stream with its question", async () => {
      await assert.rejects(send(graphId, "call refund lamp"), /"action_requests".*"refund".*"lamp"/s);
    });

    test("toUIMessageStream asks for approval of a thread's interrupt", async () => {
      const client = new Client({ apiUrl, apiKey: null });
      const { thread_id: thread } = await client.threads.create();
      async function* run(options) {
        const streamMode = ["values", "messages-tuple"];
        for await (const { event, data } of client.runs.stream(thread, graphId, { ...options, streamMode }))
          yield [event, data];
      }
      const input = { messages: [{ type: "human", content: "call refund lamp" }] };
      const [call, ...others] = await partsOf(toUIMessageStream(run({ input })));
      assert.deepEqual([call.toolName, call.input, call.state, others], ["refund", { text: "lamp" }, "approval-requested", []]);

      const command = { resume: { decisions: [{ type: "approve" }] } };
      const parts = await partsOf(toUIMessageStream(run({ command })));
      assert.equal(parts.at(-1).text, "Result: approve lamp");
    });
  });
}
