import { InMemoryStore } from "@langchain/langgraph";

export const letters = (texts: string[]) =>
  texts.map((text) => Float32Array.from("abcdefghijklmnopqrstuvwxyz", (letter) => text.split(letter).length - 1));

export async function openStore() {
  const store = new InMemoryStore();
  await store.put(["seeded"], "key", { by: "the project" });
  return store;
}
