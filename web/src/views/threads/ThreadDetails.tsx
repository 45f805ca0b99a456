import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { request, threadPath } from "../../api/client";
import type { Schemas, ThreadRow } from "../../api/types";
import { bytes, moment, plural } from "../../lib/format";
import { Json } from "../../ui/Json";
import { Facts, Id } from "../../ui/values";
import { describeExpiry, useExpiry } from "./expiry";

export function ThreadDetails({ thread }: { thread: ThreadRow }): ReactNode {
  const expiry = useExpiry(thread.thread_id);
  const { data: storage, error } = useQuery({
    queryKey: ["storage", thread.thread_id, thread.updated_at],
    queryFn: () => request<Schemas["ThreadStorage"]>("GET", threadPath(thread.thread_id, "/storage")),
  });
  return (
    <>
      <Facts
        of={{
          Id: <Id of={thread.thread_id} />,
          Created: moment(thread.created_at),
          Updated: moment(thread.updated_at),
          TTL: expiry.data === undefined ? expiry.error?.message : describeExpiry(expiry.data),
          Stored: storage
            ? `${bytes(storage.total_bytes)} in ${plural(storage.checkpoints.count, "checkpoint")}, subgraphs included`
            : error?.message,
          "Without deltas":
            storage && bytes(storage.total_bytes - storage.channel_values.bytes + storage.channel_values.content_bytes),
        }}
      />
      <h2>Metadata</h2>
      <Json value={thread.metadata} label="metadata" />
    </>
  );
}
