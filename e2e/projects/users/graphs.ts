// The twin of graphs.py.

import { spawnSync } from "node:child_process";
import { inspect } from "node:util";

import { RunnableLambda } from "@langchain/core/runnables";
import { Annotation, END, START, StateGraph } from "@langchain/langgraph";
import { RemoteGraph } from "@langchain/langgraph/remote";
import { Client } from "@langchain/langgraph-sdk";

// As dotenv would.
if (process.env.LOADS_FROM_ITS_ENV_FILE)
  process.env.CAIRN_WEBHOOK_SECRET = `${process.env.LOADS_FROM_ITS_ENV_FILE}-loaded`;

const State = Annotation.Root({ do: Annotation, args: Annotation, result: Annotation, note: Annotation });

const operation = ([kind, namespace = [], text]) =>
  ({
    put: { namespace, key: "k", value: { text } },
    delete: { namespace, key: "k", value: null },
    get: { namespace, key: "k" },
    search: { namespacePrefix: namespace, limit: 1000 },
    list: { limit: 1000, offset: 0 },
  })[kind];

function shown(result) {
  if (Array.isArray(result)) return typeof result[0] === "string" ? result : result.map(shown).sort();
  return result ? [result.namespace, result.value.text] : null;
}

async function act({ do: action, args }, config) {
  const user = config.configurable.langgraph_auth_user;
  switch (action) {
    case "batch":
      // The library's own wrapper has no batch.
      return { result: (await config.store.store.batch(args.map(operation))).map(shown) };
    case "client": {
      const { store } = new Client();
      await store.putItem(args, "k", { text: "by the client" });
      return { result: (await store.searchItems(args)).items.map((item) => item.namespace) };
    }
    case "user": {
      const lengths = [user["api_token"], { ...user }.api_token, config.configurable.cookie].map((text) => text.length);
      await RunnableLambda.from(() => null).invoke(null, config);
      const shows = inspect(user) + JSON.stringify({ langgraph_auth_user: user });
      return { result: [config.serverInfo.user.identity, ...lengths, shows.includes("hush")] };
    }
    case "keep_user":
      return { result: user };
    case "remote":
      await new RemoteGraph({ graphId: "agent", url: args }).invoke({}, config);
      return {};
    case "shell":
      return { result: spawnSync(args, { shell: true, encoding: "utf8" }).stdout };
  }
  return {};
}

async function route({ note }, config) {
  if (note) await config.store.put(["routed"], "k", { text: note });
  return END;
}

export const agent = new StateGraph(State)
  .addNode("act", act)
  .addEdge(START, "act")
  .addConditionalEdges("act", route, [END]);

export async function made(_config, { accessContext, store, user }) {
  await store.put(["made"], accessContext, { text: user.identity });
  return agent;
}
