import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { CalendarClock, Plus } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { searchPage } from "../../api/client";
import { POLL, useAssistantName } from "../../api/queries";
import type { CronRow } from "../../api/types";
import { DialogButton } from "../../ui/Dialog";
import { View } from "../../ui/layout";
import { Empty, Loaded } from "../../ui/states";
import { PAGE_SIZE, Pager, Table, useOffset, type Column } from "../../ui/Table";
import { Time } from "../../ui/values";
import { CronDialog } from "./CronDialog";
import { CronStatus, PauseButton } from "./CronView";
import { inWords } from "./schedule";

export function CronsView(): ReactNode {
  const nameOf = useAssistantName();
  const search = { limit: PAGE_SIZE, offset: useOffset() };
  const query = useQuery({
    queryKey: ["crons", search],
    queryFn: () => searchPage<CronRow>("/runs/crons/search", search),
    placeholderData: keepPreviousData,
    refetchInterval: POLL,
  });
  const columns: Column<CronRow>[] = [
    {
      title: "Schedule",
      kind: "wide",
      cell: ({ cron_id, schedule, timezone }) => (
        <>
          <Link href={`/crons/${cron_id}`}>{inWords(schedule) || schedule}</Link>
          <small>
            <code>{schedule}</code> · {timezone ?? "UTC"}
          </small>
        </>
      ),
    },
    { title: "Assistant", kind: "minor", cell: (cron) => nameOf(cron.assistant_id) },
    { title: "Status", cell: (cron) => <CronStatus cron={cron} /> },
    { title: "Last run", kind: "minor number", cell: (cron) => <Time at={cron.last_run_date} /> },
    { title: "Next", kind: "minor number", cell: (cron) => <Time at={cron.next_run_date} /> },
    { title: "Action", kind: "minor number", cell: (cron) => <PauseButton cron={cron} /> },
  ];
  const create = (
    <DialogButton tone="primary" icon={Plus} dialog={(close) => <CronDialog onClose={close} />}>
      New cron
    </DialogButton>
  );
  return (
    <View title="Crons" actions={create}>
      <Loaded query={query}>
        {({ items, more }) => (
          <>
            <div className="card">
              {items.length > 0 ? (
                <Table label="Crons" rows={items} keyOf={(cron) => cron.cron_id} columns={columns} />
              ) : (
                <Empty icon={CalendarClock} title="No crons yet">
                  A cron runs an assistant on a schedule. Make one with New cron.
                </Empty>
              )}
            </div>
            <Pager shown={items.length} more={more} />
          </>
        )}
      </Loaded>
    </View>
  );
}
