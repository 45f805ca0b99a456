// What the TypeScript projects have in common.

import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessageChunk } from "@langchain/core/messages";
import { ChatGenerationChunk } from "@langchain/core/outputs";
import { Annotation } from "@langchain/langgraph";

export class ValueError extends Error {
  name = "ValueError";
}

/** As Python's operator.add, which refuses what is no list. */
export function listChannel() {
  return Annotation({ reducer: (log, more) => [...log, ...more.values()], default: () => [] });
}

/** Answers with what `script` makes of the messages, word by word if it is streamed. */
export class ScriptedModel extends BaseChatModel {
  constructor(private script) {
    super({});
  }

  _llmType() {
    return "scripted";
  }

  bindTools() {
    return this;
  }

  async _generate(messages) {
    const message = this.script(messages);
    return { generations: [{ text: message.text, message }] };
  }

  async *_streamResponseChunks(messages, _, run) {
    const { content, id, tool_calls } = this.script(messages);
    for (const text of content.split(/( )/)) {
      const chunk = new ChatGenerationChunk({ text, message: new AIMessageChunk({ content: text, id, tool_calls }) });
      yield chunk;
      await run?.handleLLMNewToken(text, undefined, undefined, undefined, undefined, { chunk });
    }
  }
}
