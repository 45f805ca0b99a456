// The twin of webapp.py, on Hono.

import { type LangGraphRunnableConfig, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { Auth, HTTPException } from "@langchain/langgraph-sdk/auth";
import { Hono } from "hono";

export const auth = new Auth()
  .authenticate((request) => {
    const identity = /^Bearer (alice|bob)$/.exec(request.headers.get("authorization") ?? "")?.[1];
    if (!identity) throw new HTTPException(401, { message: "who are you?" });
    return { identity, permissions: [] };
  })
  .on("threads:create", ({ user, value }) => void Object.assign(value.metadata ?? {}, { owner: user.identity }));

export const waits = new StateGraph(MessagesAnnotation)
  .addNode("wait", (_, config: LangGraphRunnableConfig) => {
    config.writer?.("waiting");
    return new Promise<never>((_, reject) => config.signal?.addEventListener("abort", () => reject(new Error("stop"))));
  })
  .addEdge(START, "wait");

export const app = new Hono<{ Variables: { auth?: { user: { identity: string } } } }>();

app.use(async (c, next) => {
  if (c.req.header("x-key") !== "open") return c.json({ detail: "the key is missing" }, 402);
  c.header("x-before", JSON.stringify({ user: c.var.auth?.user.identity ?? null }));
  const name = c.req.query("become");
  if (name) c.req.raw.headers.set("authorization", `Bearer ${name}`);
  await next();
  c.header("x-passed", "once", { append: true });
});
app.use("/threads", async (c, next) => {
  const body = await c.req.text();
  if (body.includes("colour")) c.req.raw = new Request(c.req.raw, { body: body.replace("colour", "color") });
  await next();
  c.res = new Response((await c.res.text()).replace("secret", "hidden"), c.res);
});
app.get("/pid", (c) => c.json(process.pid));
