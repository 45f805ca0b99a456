import { asText, isObject, type JsonObject } from "./json";

export interface ToolCall {
  id: string;
  name: string;
  args: unknown;
  result?: Message;
}

/** A message, whether it was stored by LangChain or in OpenAI's form. */
export interface Message {
  key: string;
  role: string;
  name?: string;
  text: string;
  reasoning: string;
  /** The content blocks that are not text, such as images. */
  attachments: JsonObject[];
  calls: ToolCall[];
  failed: boolean;
  tokens?: number;
  stored: JsonObject;
}

const ROLES: Record<string, string> = { user: "human", assistant: "ai", AIMessageChunk: "ai", developer: "system" };
const CALL_BLOCKS = ["tool_use", "tool_call", "tool_call_chunk", "function_call", "input_json_delta"];

function objects(list: unknown): JsonObject[] {
  return Array.isArray(list) ? list.filter(isObject) : [];
}

function blocksOf(content: unknown): JsonObject[] {
  const parts: unknown[] = Array.isArray(content) ? content : [content ?? ""];
  return parts.map((part) => (isObject(part) ? part : { type: "text", text: asText(part) }));
}

export function textOf(content: unknown): string {
  return blocksOf(content)
    .map((block) => (block.type === "text" ? asText(block.text) : ""))
    .join("");
}

function toolCallOf(call: JsonObject): ToolCall {
  const { name, args } = isObject(call.function) ? { name: call.function.name, args: call.function.arguments } : call;
  return { id: asText(call.id), name: asText(name), args };
}

function messageOf(item: unknown, index: number): Message {
  const [role, content] = Array.isArray(item) ? (item as unknown[]) : ["human", item];
  const stored = isObject(item) ? item : { role, content };
  const kind = asText(stored.role ?? stored.type ?? "message");
  const blocks = blocksOf(stored.content);
  const isReasoning = (block: JsonObject): boolean => block.type === "thinking" || block.type === "reasoning";
  const usage = isObject(stored.usage_metadata) ? stored.usage_metadata.total_tokens : undefined;
  return {
    key: `${index}:${asText(stored.id)}`,
    role: Object.hasOwn(ROLES, kind) ? asText(ROLES[kind]) : kind,
    name: typeof stored.name === "string" ? stored.name : undefined,
    text: textOf(stored.content),
    reasoning: blocks
      .filter(isReasoning)
      .map((block) => asText(block.thinking ?? block.reasoning))
      .join(""),
    attachments: blocks.filter((b) => b.type !== "text" && !isReasoning(b) && !CALL_BLOCKS.includes(asText(b.type))),
    calls: [...objects(stored.tool_calls), ...objects(stored.invalid_tool_calls)].map(toolCallOf),
    failed: stored.status === "error",
    tokens: typeof usage === "number" ? usage : undefined,
    stored,
  };
}

export function messagesIn(values: unknown): unknown[] {
  return isObject(values) && Array.isArray(values.messages) ? values.messages : [];
}

/** Puts each tool's result under the call that it answers. */
export function conversationOf(stored: unknown[]): Message[] {
  const unanswered = new Map<unknown, ToolCall>();
  return stored.map(messageOf).filter((message) => {
    for (const call of message.calls) unanswered.set(call.id, call);
    const call = message.role === "tool" ? unanswered.get(message.stored.tool_call_id) : undefined;
    if (call) {
      call.result = message;
      unanswered.delete(call.id);
    }
    return !call;
  });
}

/** One line of a stored message, for lists. */
export function previewOf(stored: unknown): string {
  if (stored == null) return "";
  const { text, calls } = messageOf(stored, 0);
  return (text.slice(0, 400) || calls.map((call) => `${call.name}()`).join(", "))
    .replace(/\*\*|`/g, "")
    .replace(/\s+/g, " ")
    .trim();
}
