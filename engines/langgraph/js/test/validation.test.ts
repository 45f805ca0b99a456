// LangGraph's own test suite for checkpointers. e2e/test_typescript_saver.py runs it, with a server behind the socket.

import { connect } from "node:net";
import { createInterface } from "node:readline";

import { deltaChannelHistoryTests, validate } from "@langchain/langgraph-checkpoint-validation";
import { afterAll } from "vitest";

import { Saver } from "../src/saver.ts";

const connection = connect(process.env.CAIRN_TEST_RELAY);
const replies = createInterface(connection)[Symbol.asyncIterator]();
const written = new Set();

async function ask(op, args, blobs = []) {
  if (op.startsWith("put")) written.add(args.thread);
  connection.write(
    `${JSON.stringify({ op, args, blobs: blobs.map((blob) => Buffer.from(blob).toString("base64")) })}\n`,
  );
  const reply = JSON.parse((await replies.next()).value);
  return { args: reply.args, blobs: reply.blobs.map((blob) => Buffer.from(blob, "base64")) };
}

const initializer = {
  checkpointerName: "Cairn",
  createCheckpointer: () => new Saver({ ask, tell: ask }),
  async destroyCheckpointer(saver) {
    for (const thread of written) {
      await saver.deleteThread(thread);
      // Its row goes too, or every listing would visit it.
      await fetch(`${process.env.CAIRN_TEST_URL}/threads/${thread}`, { method: "DELETE" });
    }
    written.clear();
  },
};

afterAll(() => void connection.end());
validate(initializer);
deltaChannelHistoryTests(initializer);
