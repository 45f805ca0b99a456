// A stand-in for a language model, so that the example works without an API key.

import { randomUUID } from "node:crypto";

import type { CallbackManagerForLLMRun } from "@langchain/core/callbacks/manager";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, AIMessageChunk, type BaseMessage } from "@langchain/core/messages";
import { ChatGenerationChunk, type ChatResult } from "@langchain/core/outputs";

const HELP =
  'Say "Remember that the key is under the mat", "What do you know?" or "Forget it all". ' +
  "Set ANTHROPIC_API_KEY or OPENAI_API_KEY to talk to a real model.";

function decide(last: BaseMessage | undefined): { text: string; name?: string; args?: object } {
  const said = last?.text ?? "";
  if (last?.type === "tool") return { text: said };
  const note = /^remember (?:that )?(.+)/is.exec(said)?.[1];
  if (note) return { text: "I will note that.", name: "remember", args: { note } };
  if (/forget/i.test(said)) return { text: "That needs a person's approval.", name: "forget" };
  if (/know|notes/i.test(said)) return { text: "Let me look.", name: "recall" };
  return { text: HELP };
}

function answer(messages: BaseMessage[]): AIMessage {
  const { text, name, args = {} } = decide(messages.at(-1));
  return new AIMessage({
    content: `[scripted model] ${text}`,
    tool_calls: name ? [{ id: randomUUID(), name, args }] : [],
  });
}

/** Answers by fixed rules, a word at a time. */
export class ScriptedModel extends BaseChatModel {
  _llmType(): string {
    return "scripted";
  }

  override bindTools(): this {
    return this;
  }

  async _generate(messages: BaseMessage[]): Promise<ChatResult> {
    const message = answer(messages);
    return { generations: [{ text: message.text, message }] };
  }

  override async *_streamResponseChunks(
    messages: BaseMessage[],
    _: unknown,
    run?: CallbackManagerForLLMRun,
  ): AsyncGenerator<ChatGenerationChunk> {
    const { text, tool_calls: calls = [] } = answer(messages);
    const words = text.split(/(?<= )/).map((word) => new AIMessageChunk(word));
    const pieces = calls.map(({ id, name, args }, index) => ({ id, name, index, args: JSON.stringify(args) }));
    for (const message of [
      ...words,
      ...pieces.map((piece) => new AIMessageChunk({ content: "", tool_call_chunks: [piece] })),
    ]) {
      const chunk = new ChatGenerationChunk({ text: message.text, message });
      yield chunk;
      await run?.handleLLMNewToken(chunk.text, undefined, undefined, undefined, undefined, { chunk });
    }
  }
}
