import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Database, Plus } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { request, type Page } from "../../api/client";
import type { Schemas, StoreItem } from "../../api/types";
import { clip, plural } from "../../lib/format";
import { parseObjectField } from "../../lib/json";
import { useParameters } from "../../lib/url";
import { argumentsLine } from "../../ui/Conversation";
import { DialogButton } from "../../ui/Dialog";
import { SearchBox } from "../../ui/fields";
import { View } from "../../ui/layout";
import { Empty, ErrorNotice, Loaded, Notice } from "../../ui/states";
import { PAGE_SIZE, Pager, Table, useOffset, type Column } from "../../ui/Table";
import { Time } from "../../ui/values";
import { ItemDialog } from "./ItemDialog";
import { Namespaces } from "./Namespaces";

/** How many items a search for words looks through at a time, if the store has no index. */
const SCAN_SIZE = 200;

interface Found extends Page<StoreItem> {
  size: number;
  read: number;
  /** Set if the words were looked for here, in what was read. */
  scanned: boolean;
}

async function findItems(prefix: string[], text: string, offset: number): Promise<Found> {
  const filter = text.startsWith("{") ? parseObjectField("The filter", text) : undefined;
  const query = filter ? "" : text;
  const size = query ? SCAN_SIZE : PAGE_SIZE;
  // Looking at an item must not keep it alive.
  const search = { namespace_prefix: prefix, filter, query, offset, limit: size + 1, refresh_ttl: false };
  const found = (await request<Schemas["FoundItems"]>("POST", "/store/items/search", search)).items;
  const items = found.slice(0, size);
  const scanned = query !== "" && items.every(({ score }) => score == null);
  const hasWords = ({ key, value }: StoreItem): boolean => {
    const haystack = `${key} ${JSON.stringify(value)}`.toLowerCase();
    return query
      .toLowerCase()
      .split(/\s+/)
      .every((word) => haystack.includes(word));
  };
  return {
    items: scanned ? items.filter(hasWords) : items,
    more: found.length > size,
    size,
    read: items.length,
    scanned,
  };
}

function OpenItem({ namespace, name }: { namespace: string; name: string }): ReactNode {
  const [, change] = useParameters();
  const { data, error } = useQuery({
    queryKey: ["store", "item", namespace, name],
    queryFn: () =>
      request<StoreItem | null>(
        "GET",
        `/store/items?${new URLSearchParams({ namespace, key: name, refresh_ttl: "false" })}`,
      ),
    gcTime: 0,
    refetchOnWindowFocus: false,
  });
  if (data === null)
    return <Notice tone="warn">There is no item {clip(name, 100)}. It may have been deleted, or have expired.</Notice>;
  if (!data) return <ErrorNotice error={error} />;
  return <ItemDialog item={data} namespace={namespace} onClose={() => change({ in: null, key: null }, true)} />;
}

function Items({ items }: { items: StoreItem[] }): ReactNode {
  const [search] = useParameters();
  const score: Column<StoreItem> = { title: "Score", kind: "number", cell: ({ score }) => score?.toFixed(2) };
  const columns: Column<StoreItem>[] = [
    {
      title: "Item",
      kind: "wide",
      cell: ({ namespace, key, value }) => (
        <>
          <Link href={`/store?${new URLSearchParams({ ...search, in: namespace.join("."), key })}`}>{key || '""'}</Link>
          <small>{argumentsLine(value)}</small>
        </>
      ),
    },
    {
      title: "Namespace",
      kind: "minor",
      cell: ({ namespace }) => <code className="muted">{clip(namespace.join("."), 40)}</code>,
    },
    ...(items[0]?.score == null ? [] : [score]),
    { title: "Updated", kind: "minor number", cell: ({ updated_at }) => <Time at={updated_at} /> },
  ];
  if (items.length === 0) {
    return (
      <Empty icon={Database} title="No items here">
        Graphs keep their long-term memory in the store. Add an item with New item, or{" "}
        <Link href="/store">clear the search</Link>.
      </Empty>
    );
  }
  return (
    <Table
      label="Items"
      rows={items}
      keyOf={({ namespace, key }) => JSON.stringify([namespace, key])}
      columns={columns}
    />
  );
}

export function StoreView(): ReactNode {
  const [{ namespace = "", q = "", in: itemNamespace, key = "" }, change] = useParameters();
  const prefix = namespace ? namespace.split(".") : [];
  const offset = useOffset();
  const query = useQuery({
    queryKey: ["store", "items", namespace, q, offset],
    queryFn: () => findItems(prefix, q, offset),
    placeholderData: keepPreviousData,
  });
  const create = (
    <DialogButton tone="primary" icon={Plus} dialog={(close) => <ItemDialog namespace={namespace} onClose={close} />}>
      New item
    </DialogButton>
  );
  return (
    <View title="Store" actions={create} fill>
      <nav className="pane tree" aria-label="Namespaces">
        <input
          key={namespace}
          className="mono"
          aria-label="Go to a namespace"
          placeholder="Go to a.namespace"
          defaultValue={namespace}
          onKeyDown={(event) => event.key === "Enter" && change({ namespace: event.currentTarget.value, offset: 0 })}
        />
        <Link href="/store" aria-current={namespace === ""}>
          <Database /> All namespaces
        </Link>
        <Namespaces prefix={[]} selected={prefix} />
      </nav>
      <div className="view-body">
        <div className="row">
          <SearchBox label="Search items" placeholder='Words, or a filter: {"stars": {"$gte": 4}}' />
        </div>
        {itemNamespace && <OpenItem key={`${itemNamespace} ${key}`} namespace={itemNamespace} name={key} />}
        <Loaded query={query}>
          {({ items, more, size, read, scanned }) => (
            <>
              {scanned && (
                <small>
                  Looked in the keys and values of {plural(read, "item")}. With <code>store.index</code> a search goes
                  by meaning.
                </small>
              )}
              <div className="card">
                <Items items={items} />
              </div>
              <Pager shown={read} more={more} size={size} />
            </>
          )}
        </Loaded>
      </div>
    </View>
  );
}
