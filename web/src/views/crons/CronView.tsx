import { useQuery } from "@tanstack/react-query";
import { Pause, Pencil, Play, Trash2 } from "lucide-react";
import type { ReactNode } from "react";
import { Link, useLocation } from "wouter";

import { client, request } from "../../api/client";
import { POLL, useAction, useAssistantName } from "../../api/queries";
import type { CronRow } from "../../api/types";
import { moment, shortId } from "../../lib/format";
import { Button } from "../../ui/Button";
import { ConfirmButton, Dialog, DialogButton } from "../../ui/Dialog";
import { Json } from "../../ui/Json";
import { Card, View } from "../../ui/layout";
import { ErrorNotice, Loaded, Notice } from "../../ui/states";
import { toast } from "../../ui/Toasts";
import { Badge, Facts, Id, IdLink } from "../../ui/values";
import { CronDialog } from "./CronDialog";
import { Firings, inWords } from "./schedule";

function isSkipping({ last_skip, last_run_date }: CronRow): boolean {
  return last_skip !== null && (!last_run_date || Date.parse(last_skip.scheduled_at) > Date.parse(last_run_date));
}

export function CronStatus({ cron }: { cron: CronRow }): ReactNode {
  if (!cron.enabled) return <Badge>Paused</Badge>;
  if (!cron.next_run_date) return <Badge>Ended</Badge>;
  return isSkipping(cron) ? <Badge tone="warn">Skipping</Badge> : <Badge tone="good">Active</Badge>;
}

export function PauseButton({ cron }: { cron: CronRow }): ReactNode {
  const toggle = useAction(() => client.crons.update(cron.cron_id, { enabled: !cron.enabled }));
  return (
    <>
      <Button icon={cron.enabled ? Pause : Play} aria-busy={toggle.isPending} onClick={() => toggle.mutate()}>
        {cron.enabled ? "Pause" : "Resume"}
      </Button>
      {toggle.error && (
        <Dialog title="The cron was not changed" onClose={toggle.reset}>
          <div className="dialog-body">
            <ErrorNotice error={toggle.error} />
          </div>
        </Dialog>
      )}
    </>
  );
}

function Actions({ cron }: { cron: CronRow }): ReactNode {
  const [, navigate] = useLocation();
  const remove = async (): Promise<void> => {
    await client.crons.delete(cron.cron_id);
    navigate("/crons", { replace: true });
    toast("Deleted the cron");
  };
  return (
    <>
      <PauseButton cron={cron} />
      <DialogButton icon={Pencil} dialog={(close) => <CronDialog cron={cron} onClose={close} />}>
        Edit
      </DialogButton>
      <ConfirmButton
        icon={Trash2}
        label="Delete the cron"
        question="Delete this cron?"
        consequence="It never fires again. Runs that it has made go on."
        confirm="Delete"
        onConfirm={remove}
      />
    </>
  );
}

function CronDetails({ cron }: { cron: CronRow }): ReactNode {
  const nameOf = useAssistantName();
  const { schedule, last_skip: skip } = cron;
  const timezone = cron.timezone ?? "UTC";
  const kept = <Link href={`/threads?q=cron_id=${cron.cron_id}`}>A new one each time, which is kept</Link>;
  const stateless = cron.on_run_completed === "keep" ? kept : "A new one each time, deleted afterwards";
  return (
    <>
      {skip && (
        <Notice tone={isSkipping(cron) ? "warn" : undefined}>
          The tick of {moment(skip.scheduled_at)} was skipped: {skip.reason}
        </Notice>
      )}
      <div className="columns">
        <Card title="Summary">
          <Facts
            of={{
              Id: <Id of={cron.cron_id} />,
              Schedule: <code>{schedule}</code>,
              "Time zone": timezone,
              Assistant: <Link href={`/assistants/${cron.assistant_id}`}>{nameOf(cron.assistant_id)}</Link>,
              Thread: cron.thread_id ? <IdLink kind="threads" id={cron.thread_id} /> : stateless,
              "Last run": cron.last_run_date ? moment(cron.last_run_date) : "Not yet",
              Ends: cron.end_time && moment(cron.end_time),
            }}
          />
        </Card>
        <Card title="Next firings">
          {cron.next_run_date ? (
            <Firings schedule={schedule} timezone={timezone} first={cron.next_run_date} end={cron.end_time} limit={6} />
          ) : (
            <p className="muted">
              {cron.enabled
                ? "None is left before its end time."
                : "None while it is paused. Resume it to plan the next."}
            </p>
          )}
        </Card>
      </div>
      <Card title="Each run's request">
        <Json value={cron.payload} label="request" />
      </Card>
    </>
  );
}

export function CronView({ id }: { id: string }): ReactNode {
  const query = useQuery({
    queryKey: ["cron", id],
    queryFn: () => request<CronRow>("GET", `/runs/crons/${encodeURIComponent(id)}`),
    refetchInterval: POLL,
  });
  const cron = query.data;
  return (
    <View
      parent="Crons"
      title={(cron && inWords(cron.schedule)) || `Cron ${shortId(id)}`}
      badge={cron && <CronStatus cron={cron} />}
      actions={cron && <Actions cron={cron} />}
    >
      <Loaded query={query}>{(cron) => <CronDetails cron={cron} />}</Loaded>
    </View>
  );
}
