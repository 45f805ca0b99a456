// What the page shows, whichever hook feeds it.

import { type ReactNode, useEffect, useRef, useState } from "react";

export interface Connection {
  apiUrl: string;
  assistantId: string;
  threadId: string | null;
  onThreadId: (id: string) => void;
}

interface ToolCall {
  name: string;
  args: unknown;
}

/** What LangChain's human-in-the-loop middleware asks, in Python's spelling or in JavaScript's. */
export interface Approval {
  action_requests?: ToolCall[];
  actionRequests?: ToolCall[];
}

interface Message {
  id?: string;
  type: string;
  content: string | { type: string; text?: unknown }[];
  tool_calls?: ToolCall[];
}

interface Branch {
  shown: boolean;
  show: () => void;
}

interface Props {
  messages: Message[];
  approval: Approval | undefined;
  busy: boolean;
  error: unknown;
  onSend: (text: string) => void;
  onEdit: (index: number, text: string) => void;
  onDecide: (response: { decisions: { type: string }[] }) => void;
  onStop: () => void;
  branchesOf?: (index: number) => Branch[];
}

export function Chat({ messages, approval, busy, error, onSend, onEdit, onDecide, onStop, branchesOf }: Props) {
  const end = useRef<HTMLDivElement>(null);
  useEffect(() => void end.current?.scrollIntoView(), [messages, approval]);

  return (
    <main aria-busy={busy}>
      <header>
        <h1>Cairn chat</h1>
        <a href="?">New, with @langchain/langgraph-sdk</a>
        <a href="?hook=react">New, with @langchain/react</a>
      </header>
      <div role="log">
        {messages.length === 0 && <p className="hint">Try “Where is order 1002?” or “Refund order 1001”.</p>}
        {messages.map((message, index) => (
          <Turn
            key={message.id ?? index}
            message={message}
            busy={busy}
            branches={branchesOf?.(index) ?? []}
            onEdit={(text) => onEdit(index, text)}
          />
        ))}
        {approval && !busy && <Question approval={approval} onDecide={onDecide} />}
        {error != null && <p role="alert">{(error as Error).message ?? String(error)}</p>}
        <div ref={end} />
      </div>
      <TextForm label="Message" action="Send" disabled={busy || approval !== undefined} onSubmit={onSend}>
        {busy && <button type="button" onClick={onStop}>Stop</button>}
      </TextForm>
    </main>
  );
}

function textOf({ content }: Message): string {
  if (typeof content === "string") return content;
  return content.map((block) => (block.type === "text" ? block.text : "")).join("");
}

function Calls({ calls }: { calls: ToolCall[] }) {
  return calls.map(({ name, args }, index) => <code key={index}>{`${name}(${JSON.stringify(args)})`}</code>);
}

function Turn(props: { message: Message; busy: boolean; branches: Branch[]; onEdit: (text: string) => void }) {
  const { message, busy, branches, onEdit } = props;
  const [editing, setEditing] = useState(false);
  const save = (text: string) => {
    setEditing(false);
    onEdit(text);
  };
  if (editing) {
    return (
      <TextForm label="Edited message" action="Save" initial={textOf(message)} disabled={busy} onSubmit={save}>
        <button type="button" onClick={() => setEditing(false)}>Cancel</button>
      </TextForm>
    );
  }
  return (
    <article className={message.type}>
      <p>{textOf(message)}</p>
      <Calls calls={message.tool_calls ?? []} />
      {message.type === "human" && (
        <footer>
          {branches.map(({ shown, show }, index) => (
            <button key={index} aria-pressed={shown} disabled={busy} onClick={show}>Version {index + 1}</button>
          ))}
          <button disabled={busy} onClick={() => setEditing(true)}>Edit</button>
        </footer>
      )}
    </article>
  );
}

function Question({ approval, onDecide }: { approval: Approval; onDecide: Props["onDecide"] }) {
  const calls = approval.action_requests ?? approval.actionRequests ?? [];
  const decide = (type: string) => onDecide({ decisions: calls.map(() => ({ type })) });
  return (
    <section aria-label="Approval">
      <Calls calls={calls} />
      <button onClick={() => decide("approve")}>Approve</button>
      <button onClick={() => decide("reject")}>Reject</button>
    </section>
  );
}

function TextForm(props: {
  label: string;
  action: string;
  initial?: string;
  disabled: boolean;
  onSubmit: (text: string) => void;
  children: ReactNode;
}) {
  const [text, setText] = useState(props.initial ?? "");
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        props.onSubmit(text);
        setText("");
      }}
    >
      <input aria-label={props.label} autoFocus value={text} onChange={(event) => setText(event.target.value)} />
      <button disabled={props.disabled || text.trim() === ""}>{props.action}</button>
      {props.children}
    </form>
  );
}
