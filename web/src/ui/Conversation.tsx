import { useVirtualizer } from "@tanstack/react-virtual";
import { Bot, Brain, Paperclip, Pencil, Settings2, User, Wrench, type LucideIcon } from "lucide-react";
import { memo, useLayoutEffect, useMemo, useRef, useState, type ReactNode } from "react";

import { clip, plural } from "../lib/format";
import { asText, isObject, parseJson } from "../lib/json";
import { conversationOf, type Message, type ToolCall } from "../lib/messages";
import { Button } from "./Button";
import { Json } from "./Json";
import { Markdown } from "./Markdown";
import { Badge } from "./values";

const SPEAKERS = new Map<string, [string, LucideIcon]>([
  ["human", ["Human", User]],
  ["ai", ["AI", Bot]],
  ["system", ["System", Settings2]],
  ["tool", ["Tool", Wrench]],
]);

export function argumentsLine(args: unknown): string {
  const pairs = isObject(args) && Object.entries(args).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  return clip(pairs ? pairs.join(", ") : asText(args), 300);
}

/** Draws its content only once it is opened. */
function Folded({ summary, children }: { summary: ReactNode; children: ReactNode }): ReactNode {
  const [open, setOpen] = useState(false);
  return (
    <details className="folded" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{summary}</summary>
      {open && <div className="stack">{children}</div>}
    </details>
  );
}

function Attachments({ of }: { of: Message }): ReactNode {
  return of.attachments.map((block, i) => {
    const url = asText(isObject(block.image_url) ? block.image_url.url : (block.image_url ?? block.url));
    const source = block.base64 ? `data:${asText(block.mime_type)};base64,${asText(block.base64)}` : url;
    if (source.startsWith("data:image/")) return <img key={i} src={source} alt="Attached to the message" />;
    return (
      <Folded
        key={i}
        summary={
          <>
            <Paperclip /> {asText(block.type ?? "attachment")}
          </>
        }
      >
        <Json value={block} label="attachment" />
      </Folded>
    );
  });
}

function ToolResult({ of }: { of: Message }): ReactNode {
  let parsed: unknown;
  try {
    parsed = /^\s*[[{]/.test(of.text) ? parseJson(of.text) : undefined;
  } catch {
    // It is text that only begins like JSON.
  }
  return parsed === undefined ? <pre>{of.text}</pre> : <Json value={parsed} label="result" />;
}

function Call({ call: { name, args, result } }: { call: ToolCall }): ReactNode {
  const summary = (
    <>
      <Wrench />
      <code className="call-name">{name}</code>
      <code className="call-arguments">{argumentsLine(args)}</code>
      {!result && <Badge tone="warn">No result yet</Badge>}
      {result?.failed && <Badge tone="bad">Failed</Badge>}
      {result && <span className="call-result">{clip(result.text, 400) || "An empty result"}</span>}
    </>
  );
  return (
    <Folded summary={summary}>
      <small>Arguments</small>
      <Json value={args} label="arguments" />
      {result && (
        <>
          <small>Result</small>
          <ToolResult of={result} />
          <Attachments of={result} />
        </>
      )}
    </Folded>
  );
}

type OnEdit = (message: Message) => void;

const Turn = memo(function Turn({ message, onEdit }: { message: Message; onEdit?: OnEdit }): ReactNode {
  const [speaker, Icon] = SPEAKERS.get(message.role) ?? [message.role, User];
  const isEditable = onEdit && typeof message.stored.id === "string" && typeof message.stored.content === "string";
  return (
    <article className="message" data-role={message.role}>
      <span className="avatar">
        <Icon />
      </span>
      <div className="stack">
        <header>
          <strong>{speaker}</strong>
          <small>{[message.name, message.tokens && plural(message.tokens, "token")].filter(Boolean).join(" · ")}</small>
          {isEditable && (
            <Button tone="quiet" icon={Pencil} label="Edit this message" onClick={() => onEdit(message)} />
          )}
        </header>
        {message.reasoning && (
          <Folded
            summary={
              <>
                <Brain /> Reasoning
              </>
            }
          >
            <Markdown text={message.reasoning} />
          </Folded>
        )}
        {message.text && (message.role === "tool" ? <ToolResult of={message} /> : <Markdown text={message.text} />)}
        <Attachments of={message} />
        {message.calls.map((call, i) => (
          <Call key={i} call={call} />
        ))}
      </div>
    </article>
  );
});

/** Draws only the messages in view. It opens at the end, and stays there as the end grows. */
export function Conversation({ stored, onEdit }: { stored: unknown[]; onEdit?: OnEdit }): ReactNode {
  const messages = useMemo(() => conversationOf(stored), [stored]);
  const scroller = useRef<HTMLDivElement>(null);
  const list = useVirtualizer({
    count: messages.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => 120,
    overscan: 3,
    paddingStart: 12,
    paddingEnd: 12,
    anchorTo: "end",
    followOnAppend: true,
    scrollEndThreshold: 60,
    useFlushSync: false,
    initialOffset: () => messages.length * 120,
  });
  useLayoutEffect(() => list.scrollToEnd(), [list]);
  return (
    <div ref={scroller} className="conversation" role="region" aria-label="Conversation" tabIndex={0}>
      <div className="virtual" style={{ height: list.getTotalSize() }}>
        {list.getVirtualItems().map(({ index, start }) => {
          const message = messages[index] as Message;
          return (
            <div key={message.key} data-index={index} ref={list.measureElement} style={{ translate: `0 ${start}px` }}>
              <Turn message={message} onEdit={onEdit} />
            </div>
          );
        })}
      </div>
    </div>
  );
}
