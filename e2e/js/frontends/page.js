// The page of generative_ui.test.js. It has no components of its own.

import { useStream } from "@langchain/langgraph-sdk/react";
import { experimental_loadShare, LoadExternalComponent } from "@langchain/langgraph-sdk/react-ui";
import { createElement } from "react";
import { createRoot } from "react-dom/client";

const { document, location } = globalThis;
const { apiUrl, assistantId, apiKey } = Object.fromEntries(new URLSearchParams(location.search));

experimental_loadShare("page-units", { unit: "°C" });

function Page() {
  const stream = useStream({ apiUrl, assistantId, apiKey });
  const ask = () => stream.submit({ messages: [{ type: "human", content: "Oslo" }] });
  return [
    createElement("button", { key: "ask", onClick: ask }, "Ask"),
    ...(stream.values.ui ?? []).map((message) =>
      createElement(LoadExternalComponent, { key: message.id, stream, message }),
    ),
  ];
}

createRoot(document.querySelector("main")).render(createElement(Page));
