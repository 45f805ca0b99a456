// The chat on the useStream of @langchain/langgraph-sdk, which streams one run at a time.

import type { Message } from "@langchain/langgraph-sdk";
import { useStream } from "@langchain/langgraph-sdk/react";

import { type Approval, Chat, type Connection } from "./Chat";

export function RunChat(connection: Connection) {
  const stream = useStream<{ messages: Message[] }, { InterruptType: Approval }>({
    ...connection,
    // Makes runs resumable, and joins the one in progress after a reload.
    reconnectOnMount: true,
    // Branches are worked out from the thread's history.
    fetchStateHistory: { limit: 100 },
  });
  const metadataOf = (index: number) => stream.getMessagesMetadata(stream.messages[index], index);
  const inputOf = (content: string) => ({ messages: [{ type: "human" as const, content }] });

  return (
    <Chat
      messages={stream.messages}
      approval={stream.interrupt?.value}
      busy={stream.isLoading}
      error={stream.error}
      onSend={(text) => stream.submit(inputOf(text))}
      onEdit={(index, text) =>
        stream.submit(inputOf(text), { checkpoint: metadataOf(index)?.firstSeenState?.parent_checkpoint })
      }
      onDecide={(response) => {
        // With the interrupt's id, a late click fails instead of answering whatever is asked by then.
        const id = stream.interrupt?.id;
        if (id) void stream.submit(null, { command: { resume: { [id]: response } } });
      }}
      onStop={() => stream.stop()}
      branchesOf={(index) => {
        const { branch, branchOptions = [] } = metadataOf(index) ?? {};
        return branchOptions.map((option) => ({ shown: option === branch, show: () => stream.setBranch(option) }));
      }}
    />
  );
}
