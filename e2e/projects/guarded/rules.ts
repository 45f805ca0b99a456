// The twin of rules.py.

import { existsSync } from "node:fs";

import { Auth, HTTPException } from "@langchain/langgraph-sdk/auth";

export const auth = new Auth()
  .authenticate((request) => {
    const token = request.headers.get("authorization")?.replace("Bearer ", "");
    if (!token) throw new HTTPException(401, { message: "the token is not valid" });
    const [name] = token.split("-");
    const rules = JSON.parse(request.headers.get("x-rules") ?? "{}");
    return { identity: name, permissions: name === "root" ? ["cairn:admin"] : [], rules, key: `vault-${name}` };
  })
  .on("*", ({ user, resource, action, value }) => {
    if (user.identity === "root") return true;
    const rule = user.rules[`${resource}.${action}`] ?? {};
    const mine = { owner: user.identity };
    if (action === "read" && existsSync(`${process.env.GATES}/${user.identity}.${value.thread_id}`)) return false;
    if (rule.status) throw new HTTPException(rule.status, { message: "the handler says no" });
    if (action.startsWith("create")) Object.assign(value.metadata, mine);
    for (const [path, next] of Object.entries(rule.set ?? {})) {
      const parents = path.split(".");
      const last = parents.pop();
      const place = parents.reduce((inner, parent) => inner[parent], value);
      if (next === null) delete place[last];
      else place[last] = next;
    }
    return "return" in rule ? rule.return : mine;
  });
