import { useQuery } from "@tanstack/react-query";
import { Folder, FolderOpen } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { client } from "../../api/client";
import { ErrorNotice } from "../../ui/states";

const MOST_CHILDREN = 500;

function startsWith(namespace: string[], prefix: string[]): boolean {
  return prefix.every((label, i) => namespace[i] === label);
}

/** The namespaces under a prefix. Those on the way to the selected one are open, and only they are read. */
export function Namespaces({ prefix, selected }: { prefix: string[]; selected: string[] }): ReactNode {
  const {
    data = [],
    error,
    refetch,
  } = useQuery({
    queryKey: ["store", "namespaces", prefix],
    queryFn: async () => {
      const { namespaces } = await client.store.listNamespaces({
        prefix,
        maxDepth: prefix.length + 1,
        limit: MOST_CHILDREN,
      });
      return namespaces;
    },
  });
  // The server takes a label * for a wildcard.
  const children = data.filter((namespace) => namespace.length > prefix.length && startsWith(namespace, prefix));
  if (children.length === 0) return <ErrorNotice error={error} retry={refetch} />;
  return (
    <ul>
      {children.map((namespace) => {
        const isOpen = startsWith(selected, namespace);
        const path = namespace.join(".");
        return (
          <li key={path}>
            <Link
              href={`/store?${new URLSearchParams({ namespace: path })}`}
              aria-current={isOpen && namespace.length === selected.length}
            >
              {isOpen ? <FolderOpen /> : <Folder />} <span className="clipped">{namespace.at(-1)}</span>
            </Link>
            {isOpen && <Namespaces prefix={namespace} selected={selected} />}
          </li>
        );
      })}
      {data.length === MOST_CHILDREN && <li className="muted">There are more. Type one's path above.</li>}
    </ul>
  );
}
