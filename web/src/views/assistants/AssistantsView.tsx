import type { Assistant } from "@langchain/langgraph-sdk";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Bot, Plus } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { client } from "../../api/client";
import { useParameters } from "../../lib/url";
import { DialogButton } from "../../ui/Dialog";
import { SearchBox } from "../../ui/fields";
import { View } from "../../ui/layout";
import { Empty, Loaded } from "../../ui/states";
import { PAGE_SIZE, Pager, Table, useOffset, type Column } from "../../ui/Table";
import { Badge, Time } from "../../ui/values";
import { AssistantDialog } from "./AssistantDialog";

const COLUMNS: Column<Assistant>[] = [
  {
    title: "Assistant",
    kind: "wide",
    cell: ({ assistant_id, name, description, metadata }) => (
      <>
        <Link href={`/assistants/${assistant_id}`}>{name}</Link>{" "}
        {metadata?.created_by === "system" && <Badge>Default</Badge>}
        <small>{description}</small>
      </>
    ),
  },
  { title: "Graph", cell: ({ graph_id }) => graph_id },
  { title: "Version", kind: "minor number", cell: ({ version }) => version },
  { title: "Updated", kind: "minor number", cell: ({ updated_at }) => <Time at={updated_at} /> },
];

export function AssistantsView(): ReactNode {
  const [{ q }] = useParameters();
  const search = { name: q, limit: PAGE_SIZE, offset: useOffset() };
  const query = useQuery({
    queryKey: ["assistants", search],
    queryFn: () => client.assistants.search({ ...search, includePagination: true }),
    placeholderData: keepPreviousData,
  });
  const create = (
    <DialogButton tone="primary" icon={Plus} dialog={(close) => <AssistantDialog onClose={close} />}>
      New assistant
    </DialogButton>
  );
  return (
    <View title="Assistants" actions={create}>
      <div className="row">
        <SearchBox label="Search assistants" placeholder="A name" />
      </div>
      <Loaded query={query}>
        {({ assistants, next }) => (
          <>
            <div className="card">
              {assistants.length > 0 ? (
                <Table label="Assistants" rows={assistants} keyOf={(row) => row.assistant_id} columns={COLUMNS} />
              ) : (
                <Empty icon={Bot} title="No assistant matches">
                  An assistant is a graph with settings. <Link href="/assistants">See them all</Link>, or make a new
                  one.
                </Empty>
              )}
            </div>
            <Pager shown={assistants.length} more={next !== null} />
          </>
        )}
      </Loaded>
    </View>
  );
}
