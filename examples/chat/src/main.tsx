import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";

import type { Connection } from "./Chat";
import { RunChat } from "./RunChat";
import { ThreadChat } from "./ThreadChat";
import "./style.css";

const query = new URLSearchParams(location.search);

function App() {
  const [threadId, setThreadId] = useState(query.get("thread"));
  const connection: Connection = {
    apiUrl: import.meta.env.VITE_CAIRN_URL ?? "http://127.0.0.1:8123",
    assistantId: query.get("assistant") ?? "agent",
    threadId,
    // The thread is in the address, so that a reload finds it again.
    onThreadId(id) {
      query.set("thread", id);
      history.replaceState(null, "", `?${query}`);
      setThreadId(id);
    },
  };
  if (query.get("hook") !== "react") return <RunChat {...connection} />;
  return <ThreadChat {...connection} transport={query.get("transport") === "websocket" ? "websocket" : "sse"} />;
}

createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
