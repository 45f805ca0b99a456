import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { MessagesSquare, SearchX, Upload } from "lucide-react";
import type { ReactNode } from "react";
import { Link, useLocation } from "wouter";

import { request, threadPath } from "../../api/client";
import { POLL, searchThreads } from "../../api/queries";
import type { ThreadRow } from "../../api/types";
import { NONE, plural, shortId } from "../../lib/format";
import { asText } from "../../lib/json";
import { previewOf } from "../../lib/messages";
import { useParameters } from "../../lib/url";
import { ConfirmButton } from "../../ui/Dialog";
import { Checkbox, Field, GraphOptions, SearchBox } from "../../ui/fields";
import { Choice, View } from "../../ui/layout";
import { Empty, Loaded } from "../../ui/states";
import { PAGE_SIZE, Pager, Table, useOffset, type Column } from "../../ui/Table";
import { Status, Time } from "../../ui/values";
import { hasWords, parseSearch } from "./search";
import { threadTitle } from "./title";

/** How many threads a search for words looks through at a time. */
const SCAN_SIZE = 200;
const STATUSES = { "": "All", idle: "Idle", busy: "Busy", interrupted: "Interrupted", error: "Error" };

const COLUMNS: Column<ThreadRow>[] = [
  {
    title: "Thread",
    kind: "wide",
    cell: (thread) => (
      <>
        <Link href={threadPath(thread.thread_id)}>{threadTitle(thread, thread.extracted?.first)}</Link>
        <small>{thread.status === "error" ? thread.error?.message : previewOf(thread.extracted?.last)}</small>
      </>
    ),
  },
  { title: "Status", cell: ({ status }) => <Status of={status} /> },
  { title: "Graph", kind: "minor", cell: ({ metadata }) => asText(metadata.graph_id) || NONE },
  { title: "Id", kind: "minor", cell: ({ thread_id }) => <code className="muted">{shortId(thread_id)}</code> },
  { title: "Updated", kind: "minor number", cell: ({ updated_at }) => <Time at={updated_at} /> },
];

function ImportButton(): ReactNode {
  const [, navigate] = useLocation();
  const upload = async (form: FormData): Promise<void> => {
    // randomUUID exists only on HTTPS and localhost.
    const hex = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0"));
    const id = hex.join("").replace(/(.{8})(.{4}).(.{3}).(.{3})/, "$1-$2-4$3-8$4-");
    const query = form.has("renamed") ? `?thread_id=${id}` : "";
    navigate(threadPath((await request<ThreadRow>("POST", `/threads/import${query}`, form.get("archive"))).thread_id));
  };
  const fields = (
    <>
      <Field label="Archive" hint="A file that a thread's Export made, on this server or another.">
        <input name="archive" type="file" required />
      </Field>
      <Checkbox name="renamed">Give it a new id</Checkbox>
    </>
  );
  return (
    <ConfirmButton
      icon={Upload}
      question="Import a thread"
      consequence={fields}
      confirm="Import"
      harmless
      onConfirm={upload}
    >
      Import
    </ConfirmButton>
  );
}

export function ThreadsView(): ReactNode {
  const [{ q = "", status = "", graph = "" }, change] = useParameters();
  const offset = useOffset();
  const { filter, words } = parseSearch(q);
  const limit = words.length > 0 ? SCAN_SIZE : PAGE_SIZE;
  const metadata = graph ? { ...filter.metadata, graph_id: graph } : filter.metadata;
  const query = useQuery({
    queryKey: ["threads", q, status, graph, offset],
    queryFn: () => searchThreads({ ...filter, metadata, status: status || null, limit, offset }),
    placeholderData: keepPreviousData,
    refetchInterval: words.length === 0 && 3 * POLL,
  });
  const nothing =
    q || status || graph || offset ? (
      <Empty icon={SearchX} title="No thread matches">
        Search by id, by words, by metadata (<code>user=ada</code>) or by state (<code>values.topic="tin cans"</code>),
        or <Link href="/threads">clear the filters</Link>.
      </Empty>
    ) : (
      <Empty icon={MessagesSquare} title="No threads yet">
        Start one in the <Link href="/playground">playground</Link>, or from your own code with an SDK.
      </Empty>
    );
  return (
    <View title="Threads" actions={<ImportButton />}>
      <div className="row">
        <SearchBox label="Search threads" placeholder="Words, an id, user=ada or values.topic=tin" />
        <Choice<string>
          label="Status"
          options={STATUSES}
          value={status}
          onChange={(status) => change({ status, offset: 0 })}
        />
        <select aria-label="Graph" value={graph} onChange={(event) => change({ graph: event.target.value, offset: 0 })}>
          <option value="">All graphs</option>
          <GraphOptions />
        </select>
      </div>
      <Loaded query={query}>
        {({ items, more }) => {
          const rows = items.filter((thread) => hasWords(thread, words));
          return (
            <>
              {words.length > 0 && (
                <small>
                  Looked in the ids, metadata, and first and last messages of {plural(items.length, "thread")}.
                  {more && " The next page looks in older ones."}
                </small>
              )}
              <div className="card">
                {rows.length > 0 ? (
                  <Table label="Threads" rows={rows} keyOf={(row) => row.thread_id} columns={COLUMNS} />
                ) : (
                  nothing
                )}
              </div>
              <Pager shown={items.length} more={more} size={limit} />
            </>
          );
        }}
      </Loaded>
    </View>
  );
}
