import { Auth, HTTPException } from "@langchain/langgraph-sdk/auth";

export const auth = new Auth()
  .authenticate(async (request) => {
    const name = request.headers.get("authorization")?.replace("Bearer ", "");
    if (!name) throw new HTTPException(401, { message: "who are you?", headers: { "WWW-Authenticate": "Bearer" } });
    if (name === "broken") throw Object.assign(new Error("hush"), { status: 418, headers: {} });
    if (name === "reader" && (await request.json()).metadata?.forbidden)
      throw new HTTPException(403, { message: "not that" });
    return { identity: name, permissions: ["read"], team: name === "teamless" ? undefined : "red" };
  })
  .on("*", ({ user, value }) => {
    value.metadata = { ...value.metadata, owner: user.identity };
    return { owner: user.identity };
  })
  .on("assistants", ({ user }) => (user.identity === "teamless" ? { team: user.team } : true))
  .on("*:delete", ({ permissions }) => permissions.includes("delete"))
  .on("store", ({ user, value }) => {
    value.namespace = [user.identity, ...(value.namespace ?? [])];
  });
