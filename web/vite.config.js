import { env } from "node:process";

import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

// LangChain's message classes, with what they import, would be a quarter of the bundle.
// The SDK's client needs them only for threads.stream(), and the console streams through runs.stream().
const withoutMessageClasses = {
  name: "without-message-classes",
  enforce: "pre",
  resolveId: (id, importer) =>
    id === "@langchain/core/messages" && importer?.endsWith("/client/stream/messages.js") ? "\0no-classes" : null,
  load: (id) => (id === "\0no-classes" ? "export const AIMessage = undefined;" : null),
};

const isLangChain = (id) => /node_modules\/(@langchain|langsmith)\//.test(id);

export default defineConfig(({ command }) => ({
  base: command === "build" ? "./" : "/console/",
  plugins: [react(), withoutMessageClasses],
  build: {
    license: { fileName: "assets/licenses.txt" },
    modulePreload: { polyfill: false },
    chunkSizeWarningLimit: 900,
    rolldownOptions: {
      treeshake: { moduleSideEffects: (id) => (isLangChain(id) ? false : undefined) },
      // The libraries seldom change, so most builds leave their file as it is, in browsers' caches and in git.
      output: { codeSplitting: { groups: [{ name: "libraries", test: /node_modules/ }] } },
    },
  },
  server: { proxy: { "^/(?!console/)": env.CAIRN_URL ?? "http://127.0.0.1:8123" } },
}));
