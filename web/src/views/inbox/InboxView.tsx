import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Inbox } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { threadPath } from "../../api/client";
import { POLL, searchThreads, useAssistantName } from "../../api/queries";
import { assistantOf, continueThread } from "../../api/runs";
import type { ThreadRow } from "../../api/types";
import { View } from "../../ui/layout";
import { Empty, Loaded } from "../../ui/states";
import { PAGE_SIZE, Pager, useOffset } from "../../ui/Table";
import { toast } from "../../ui/Toasts";
import { Time } from "../../ui/values";
import { threadTitle } from "../threads/title";
import { Questions } from "./Questions";

function WaitingThread({ thread }: { thread: ThreadRow }): ReactNode {
  const nameOf = useAssistantName();
  const title = threadTitle(thread, thread.extracted?.first);
  return (
    <article className="card" aria-label={title}>
      <header>
        <h2 className="clipped">
          <Link href={threadPath(thread.thread_id)}>{title}</Link>
        </h2>
        <small>
          {nameOf(assistantOf(thread))} · asked <Time at={thread.updated_at} />
        </small>
      </header>
      <div className="card-body stack">
        {thread.interrupts ? (
          <Questions
            interrupts={Object.values(thread.interrupts).flat()}
            onRun={(options) => continueThread(thread, options).then(() => toast("The thread goes on"))}
          />
        ) : (
          <p className="muted">The state of a thread on this page cannot be read. Open this one to answer it.</p>
        )}
      </div>
    </article>
  );
}

export function InboxView(): ReactNode {
  const offset = useOffset();
  const query = useQuery({
    queryKey: ["threads", "inbox", offset],
    // The longest wait comes first, so a new question never moves a button from under the pointer.
    queryFn: () => searchThreads({ status: "interrupted", sort_order: "asc", limit: PAGE_SIZE, offset }),
    placeholderData: keepPreviousData,
    refetchInterval: POLL,
  });
  return (
    <View title="Inbox">
      <div className="reading stack">
        <Loaded query={query}>
          {({ items, more }) => (
            <>
              {items.map((thread) => (
                <WaitingThread key={thread.thread_id} thread={thread} />
              ))}
              {items.length === 0 && (
                <Empty icon={Inbox} title="Nothing is waiting for you">
                  A thread appears here when its graph calls <code>interrupt()</code> or reaches a breakpoint. Try one
                  in the <Link href="/playground">playground</Link>.
                </Empty>
              )}
              <Pager shown={items.length} more={more} />
            </>
          )}
        </Loaded>
      </div>
    </View>
  );
}
