// The twin of security.py.

import { Auth, HTTPException } from "@langchain/langgraph-sdk/auth";

export const auth = new Auth()
  .authenticate((request) => {
    const [identity, shape] = request.headers.get("authorization").replace("Bearer ", "").split("/");
    const edits = JSON.parse(request.headers.get("x-edits") ?? "{}");
    return { identity, permissions: [], shape, api_token: `hush-${identity}`, edits };
  })
  .on("store", ({ user, action, value }) => {
    const namespace = value.namespace ?? [];
    const prefix = () => void (value.namespace = [user.identity, ...namespace]);
    switch (user.shape) {
      case "prefix":
        return prefix();
      case "prefix_once":
        return namespace[0] === user.identity || prefix();
      case "prefix_if_any":
        return namespace.length === 0 || prefix();
      case "read_only":
        return ["get", "search"].includes(action) && prefix();
      case "prefix_and_refuse":
        prefix();
        throw new HTTPException(403);
      case "second":
        if (namespace.length > 0) value.namespace = [namespace[0], user.identity, ...namespace.slice(1)];
        return true;
      case "refuse":
        return false;
      case "own_only":
        return value.namespace[0] === user.identity;
      case "filter":
        return { owner: user.identity };
      case "owner":
        if ("metadata" in value) Object.assign(value.metadata, { owner: user.identity });
        return { owner: user.identity };
      case "broken":
        throw new Error("the directory is down");
      case "edit":
        Object.assign(value, user.edits);
    }
  });
