// The twin of webapp.py, on Hono.

import { createHash } from "node:crypto";
import { EventEmitter, once } from "node:events";

import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { Client } from "@langchain/langgraph-sdk";
import { Hono } from "hono";
import { setCookie } from "hono/cookie";
import { stream } from "hono/streaming";

export const builder = new StateGraph(MessagesAnnotation).addNode("look", () => ({})).addEdge(START, "look");
export const app = new Hono<{ Bindings: { user: { identity: string } } }>();

const notes: string[] = [];
const events = new EventEmitter();

app.use("/echo/*", async (c, next) => {
  setCookie(c, "a", "1");
  await next();
});

app.get("/echo/:word", (c) => {
  setCookie(c, "b", "2");
  return c.json({ word: c.req.param("word"), q: c.req.query("q"), header: c.req.header("x-word") }, 201);
});
app.post("/digest", async (c) =>
  c.json(
    createHash("sha256")
      .update(Buffer.from(await c.req.arrayBuffer()))
      .digest("hex"),
  ),
);
app.post("/first-part", async (c) =>
  c.json(Buffer.from((await c.req.raw.body?.getReader().read())?.value ?? "").toString()),
);
app.get("/stream", (c) =>
  stream(c, async (out) => {
    out.onAbort(() => void notes.push("stream closed"));
    const released = once(events, "release");
    await out.writeln("first");
    await released;
    await out.writeln("second");
    await new Promise(() => undefined);
  }),
);
app.post("/release", (c) => {
  events.emit("release");
  return c.body(null, 204);
});
app.get("/notes", (c) => c.json(notes));
app.get("/fail", () => {
  throw new Error("a private reason");
});
app.get("/fail-midway", () => new Response(new ReadableStream({ pull: (parts) => parts.error(new Error("no more")) })));
app.get("/pid", (c) => c.json(process.pid));
app.get("/me", (c) => c.json({ identity: c.env.user.identity }));
app.get("/threads/:id{[0-9a-f-]{36}}/summary", async (c) =>
  c.json((await new Client().threads.get(c.req.param("id"))).metadata),
);
app.on("GET", ["/info", "/ok", "*"], (c) => c.text("the app's"));
