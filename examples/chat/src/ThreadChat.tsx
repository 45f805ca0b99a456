// The chat on the useStream of @langchain/react, which follows a whole thread by the thread protocol.

import { type BaseMessage, HumanMessage } from "@langchain/core/messages";
import { useStream } from "@langchain/react";

import { type Approval, Chat, type Connection } from "./Chat";

interface State {
  messages: BaseMessage[];
}

export function ThreadChat(connection: Connection & { transport: "sse" | "websocket" }) {
  const stream = useStream<State, Approval>(connection);
  const inputOf = (text: string) => ({ messages: [new HumanMessage(text)] });

  // useMessageMetadata knows this too, but only for messages that arrived since the page loaded.
  async function checkpointBefore(index: number): Promise<string | undefined> {
    const { id } = stream.messages[index];
    const history = await stream.client.threads.getHistory<State>(stream.threadId as string, { limit: 100 });
    const first = history.findLast((state) => state.values.messages?.some((message) => message.id === id));
    return first?.parent_checkpoint?.checkpoint_id ?? undefined;
  }

  return (
    <Chat
      messages={stream.messages}
      approval={stream.interrupt?.value}
      busy={stream.isLoading}
      error={stream.error}
      onSend={(text) => stream.submit(inputOf(text))}
      onEdit={async (index, text) => stream.submit(inputOf(text), { forkFrom: await checkpointBefore(index) })}
      onDecide={(response) => stream.respond(response, { interruptId: stream.interrupt?.id })}
      onStop={() => stream.stop()}
    />
  );
}
