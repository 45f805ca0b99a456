import { keepPreviousData, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import type { Page } from "../../api/client";
import { POLL, searchRuns } from "../../api/queries";
import type { RunReport } from "../../api/types";
import { UUID } from "../../lib/format";
import { useParameters } from "../../lib/url";
import { AssistantSelect, SearchBox } from "../../ui/fields";
import { Choice, View } from "../../ui/layout";
import { Loaded } from "../../ui/states";
import { PAGE_SIZE, Pager, useOffset } from "../../ui/Table";
import { RunTable } from "./RunTable";

const STATUSES = {
  "": "All",
  pending: "Pending",
  running: "Running",
  success: "Success",
  error: "Error",
  timeout: "Timeout",
  interrupted: "Interrupted",
};

async function findRuns(id: string, search: object): Promise<Page<RunReport>> {
  if (!id) return searchRuns(search);
  if (!UUID.test(id)) throw new Error("Search by the whole id of a run or of a thread.");
  const ofThread = await searchRuns({ ...search, thread_id: id });
  return ofThread.items.length > 0 ? ofThread : searchRuns({ ...search, run_id: id });
}

export function RunsView(): ReactNode {
  const [{ q = "", status = "", assistant = "" }, change] = useParameters();
  const search = { status: status || null, assistant_id: assistant || null, limit: PAGE_SIZE, offset: useOffset() };
  const query = useQuery({
    queryKey: ["runs", q, search],
    queryFn: () => findRuns(q, search),
    placeholderData: keepPreviousData,
    refetchInterval: POLL,
  });
  return (
    <View title="Runs">
      <div className="row">
        <SearchBox label="Search runs" placeholder="The id of a run or a thread" />
        <Choice<string>
          label="Status"
          options={STATUSES}
          value={status}
          onChange={(status) => change({ status, offset: 0 })}
        />
        <AssistantSelect
          aria-label="Assistant"
          any="All assistants"
          value={assistant}
          onChange={(event) => change({ assistant: event.target.value, offset: 0 })}
        />
      </div>
      <Loaded query={query}>
        {({ items, more }) => (
          <>
            <div className="card">
              <RunTable runs={items} />
            </div>
            <Pager shown={items.length} more={more} />
          </>
        )}
      </Loaded>
    </View>
  );
}
