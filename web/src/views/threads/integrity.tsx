import { useQuery, type UseQueryResult } from "@tanstack/react-query";
import { History, ShieldCheck } from "lucide-react";
import type { ReactNode } from "react";

import { request, threadPath } from "../../api/client";
import type { Schemas, ThreadRow, Verdict } from "../../api/types";
import { plural, shortId } from "../../lib/format";
import { asText } from "../../lib/json";
import { useParameters } from "../../lib/url";
import { Button } from "../../ui/Button";
import { ConfirmButton, Dialog, DialogButton, type Closable } from "../../ui/Dialog";
import { Loaded, Loading, Notice } from "../../ui/states";
import { toast } from "../../ui/Toasts";

const MOST_SHOWN = 20;

/** Verifying reads every record, so it is done only when asked for. Others see the last verdict. */
export function useVerdict(threadId: string, asked: boolean): UseQueryResult<Verdict> {
  return useQuery({
    queryKey: ["verdict", threadId],
    queryFn: () => request<Verdict>("POST", threadPath(threadId, "/verify"), { load: true }),
    enabled: asked,
    refetchOnWindowFocus: false,
  });
}

/** Without a checkpoint it restores the newest one that is intact. */
export function RestoreButton({ thread, checkpointId }: { thread: ThreadRow; checkpointId?: string }): ReactNode {
  const [, change] = useParameters();
  const restore = async (): Promise<void> => {
    const path = threadPath(thread.thread_id, "/restore");
    const done = await request<Schemas["Restoration"]>("POST", path, {
      checkpoint_id: checkpointId,
    });
    change({ checkpoint: null });
    toast(
      done.restored && done.checkpoint_id
        ? `Restored checkpoint ${shortId(done.checkpoint_id)}`
        : "The head is intact, and any damage is set aside",
    );
  };
  return (
    <ConfirmButton
      icon={History}
      tone={checkpointId ? undefined : "primary"}
      disabled={thread.status === "busy"}
      question={checkpointId ? "Restore this checkpoint?" : "Restore the newest intact checkpoint?"}
      consequence="It becomes the thread's head, and the next run goes on from it. Damage is set aside, and every intact checkpoint stays in the timeline."
      confirm="Restore"
      harmless
      onConfirm={restore}
    >
      Restore
    </ConfirmButton>
  );
}

function Findings({ thread, verdict }: { thread: ThreadRow; verdict: Verdict }): ReactNode {
  const { damage, load, set_aside: setAside = [] } = verdict;
  const checked = `${plural(verdict.records, "record")} in ${plural(verdict.checkpoints, "checkpoint")}`;
  const canRestore = verdict.newest_intact_checkpoint_id;
  const headless = canRestore
    ? "The head cannot be read."
    : "No checkpoint is intact. Import an export, or delete the thread.";
  return (
    <>
      {!verdict.hashes_checked && <Notice>This checkpointer keeps no hashes, so only loading was checked.</Notice>}
      {verdict.hashes_checked && damage.length === 0 && (
        <Notice tone="good">
          {setAside.length === 0
            ? `Intact: all ${checked} match their hashes.`
            : `Intact, apart from ${plural(setAside.length, "damaged record")} that a restore has set aside.`}
        </Notice>
      )}
      {damage.length > 0 && (
        <Notice tone={verdict.head_intact ? "warn" : "bad"} action={canRestore && <RestoreButton thread={thread} />}>
          <strong>{plural(damage.length, "record")} damaged or missing</strong>
          <p>{verdict.head_intact ? "The head is intact, so the thread can run." : headless}</p>
        </Notice>
      )}
      {damage.slice(0, MOST_SHOWN).map(({ record, kind, problem, detail }) => (
        <p key={kind + record}>
          <code>
            {kind} {problem}
          </code>
          <span className="muted"> {detail}</span>
        </p>
      ))}
      {damage.length > MOST_SHOWN && <small>And {damage.length - MOST_SHOWN} more, which cairn verify lists.</small>}
      {load?.ok && <Notice tone="good">The state loads in the graph.</Notice>}
      {load?.ok === false && verdict.head_intact && (
        <Notice tone="bad">The graph cannot load the state: {asText(load.error)}</Notice>
      )}
    </>
  );
}

function VerifyDialog({ thread, onClose }: Closable & { thread: ThreadRow }): ReactNode {
  const query = useVerdict(thread.thread_id, true);
  return (
    <Dialog title="Verify the thread" onClose={onClose}>
      <div className="dialog-body stack">
        {query.isFetchedAfterMount ? (
          <Loaded query={query}>{(verdict) => <Findings thread={thread} verdict={verdict} />}</Loaded>
        ) : (
          <Loading />
        )}
      </div>
      <footer>
        <Button onClick={onClose}>Done</Button>
      </footer>
    </Dialog>
  );
}

export function VerifyButton({ thread }: { thread: ThreadRow }): ReactNode {
  return (
    <DialogButton icon={ShieldCheck} dialog={(close) => <VerifyDialog thread={thread} onClose={close} />}>
      Verify
    </DialogButton>
  );
}
