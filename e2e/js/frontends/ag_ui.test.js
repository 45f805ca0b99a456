// CopilotKit's adapter. e2e/test_frontends.py starts the server, whose model repeats what it is told.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { describe, test } from "node:test";

import { LangGraphAgent } from "@ag-ui/langgraph";

import { apiUrl, newGate } from "./support.js";

function newChat(graphId, text) {
  const initialMessages = [{ id: randomUUID(), role: "user", content: text }];
  return new LangGraphAgent({ deploymentUrl: apiUrl, graphId, initialMessages, emitInterruptOutcome: true });
}

/** Returns a function that picks the run's events of one type. */
async function run(agent, parameters = {}, onEvent = () => {}) {
  const events = [];
  await agent.runAgent(parameters, {
    onEvent({ event }) {
      events.push(event);
      onEvent(event);
    },
  });
  assert.equal(events.at(-1).type, "RUN_FINISHED", JSON.stringify(events.at(-1)));
  return (type) => events.filter((event) => event.type === type);
}

const joined = (events) => events.map((event) => event.delta).join("");

for (const graphId of ["py_agent", "js_agent"]) {
  describe(graphId, { timeout: 120_000 }, () => {
    test("text arrives while the model is still writing", async () => {
      const gate = newGate();
      const agent = newChat(graphId, `hello ${gate.word}`);
      const events = await run(agent, {}, (event) => event.type === "TEXT_MESSAGE_CONTENT" && gate.open());
      assert.equal(joined(events("TEXT_MESSAGE_CONTENT")), `Echo: hello ${gate.word}`);
      assert.deepEqual(
        agent.messages.map((message) => message.role),
        ["user", "assistant"],
      );
    });

    test("a tool call has its arguments and its result", async () => {
      const agent = newChat(graphId, "call shout quietly");
      const events = await run(agent);
      const [call] = events("TOOL_CALL_START");
      const [result] = events("TOOL_CALL_RESULT");
      assert.deepEqual([call.toolCallName, JSON.parse(joined(events("TOOL_CALL_ARGS")))], ["shout", { text: "quietly" }]);
      assert.deepEqual([result.toolCallId, result.content], [call.toolCallId, "QUIETLY"]);
      assert.equal(agent.messages.at(-1).content, "Result: QUIETLY");
    });

    test("an interrupt is reported and answered", async () => {
      const agent = newChat(graphId, "call refund lamp");
      const [{ outcome }] = (await run(agent))("RUN_FINISHED");
      assert.equal(outcome.type, "interrupt");
      const payload = { decisions: [{ type: "approve" }] };
      await run(agent, { resume: [{ interruptId: outcome.interrupts[0].id, status: "resolved", payload }] });
      assert.equal(agent.messages.at(-1).content, "Result: approve lamp");
    });
  });
}
