// The twin of own_store.py. The library's InMemoryStore already takes al for a prefix of alice.

import { appendFileSync } from "node:fs";

import { InMemoryStore } from "@langchain/langgraph";

class OwnStore extends InMemoryStore {
  async batch(ops) {
    for (const { key } of ops.filter((op) => "value" in op)) {
      appendFileSync(process.env.STORE_JOURNAL, `${key} ${process.pid}\n`);
      if (key === "crash") process.kill(process.pid, "SIGKILL");
    }
    return super.batch(ops);
  }
}

export const store = new OwnStore();
