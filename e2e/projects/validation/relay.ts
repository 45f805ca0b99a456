// Lends its run's link to the server to whoever connects to a socket, until they hang up.

import { once } from "node:events";
import { createServer } from "node:net";
import { createInterface } from "node:readline";

import { Annotation, START, StateGraph } from "@langchain/langgraph";

async function relay({ socket }, { configurable }) {
  const { call } = configurable.__pregel_checkpointer;
  const server = createServer().listen(socket);
  const [connection] = await once(server, "connection");
  server.close();
  for await (const line of createInterface(connection)) {
    const { op, args, blobs } = JSON.parse(line);
    const reply = await call.ask(
      op,
      args,
      blobs.map((blob) => Buffer.from(blob, "base64")),
    );
    connection.write(
      `${JSON.stringify({ args: reply.args, blobs: reply.blobs.map((blob) => blob.toString("base64")) })}\n`,
    );
  }
  return {};
}

export default new StateGraph(Annotation.Root({ socket: Annotation })).addNode("relay", relay).addEdge(START, "relay");
