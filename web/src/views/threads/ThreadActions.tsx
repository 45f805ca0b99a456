import { CopyPlus, Download, FlaskConical, Pencil, Timer, Trash2 } from "lucide-react";
import type { ReactNode } from "react";
import { useLocation } from "wouter";

import { client, request, send, threadPath } from "../../api/client";
import { assistantOf } from "../../api/runs";
import type { State, ThreadRow } from "../../api/types";
import { Button } from "../../ui/Button";
import { ConfirmButton, DialogButton } from "../../ui/Dialog";
import { Checkbox } from "../../ui/fields";
import { toast } from "../../ui/Toasts";
import { EditStateDialog } from "./editing";
import { ExpiryDialog } from "./expiry";
import { VerifyButton } from "./integrity";

/** A plain link could not carry the caller's token. */
async function download(threadId: string): Promise<void> {
  const archive = await (await send("GET", threadPath(threadId, "/export"))).blob();
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(archive),
    download: `${threadId}.cairn`,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** state is what is on show, if that can be edited. */
export function ThreadActions({ thread, state }: { thread: ThreadRow; state: State | undefined }): ReactNode {
  const [, navigate] = useLocation();
  const id = thread.thread_id;
  const copy = async (form: FormData): Promise<void> => {
    const made = await request<ThreadRow>("POST", threadPath(id, "/copy"), { latest_only: form.has("latest") });
    navigate(threadPath(made.thread_id));
    toast("This is the copy");
  };
  const remove = async (): Promise<void> => {
    await client.threads.delete(id);
    navigate("/threads", { replace: true });
    toast("Deleted the thread");
  };
  return (
    <>
      <Button
        icon={FlaskConical}
        disabled={!assistantOf(thread)}
        onClick={() => navigate(`/playground?${new URLSearchParams({ assistant: assistantOf(thread), thread: id })}`)}
      >
        Playground
      </Button>
      <DialogButton
        icon={Pencil}
        disabled={!state || thread.status === "busy"}
        dialog={(close) => state && <EditStateDialog thread={thread} state={state} onClose={close} />}
      >
        Edit state
      </DialogButton>
      <VerifyButton thread={thread} />
      <ConfirmButton
        icon={CopyPlus}
        label="Copy the thread"
        question="Copy the thread"
        consequence={
          <>
            <p>The copy has its own id, and the same state and metadata.</p>
            <Checkbox name="latest">Leave out the older checkpoints</Checkbox>
          </>
        }
        confirm="Copy"
        harmless
        onConfirm={copy}
      />
      <ConfirmButton
        icon={Download}
        label="Export the thread"
        question="Export the thread"
        consequence="The archive holds the thread with every checkpoint. Import it here or on another server."
        confirm="Download"
        harmless
        onConfirm={() => download(id)}
      />
      <DialogButton icon={Timer} label="Set a TTL" dialog={(close) => <ExpiryDialog threadId={id} onClose={close} />} />
      <ConfirmButton
        icon={Trash2}
        label="Delete the thread"
        question="Delete this thread?"
        consequence="Its checkpoints, runs and crons go with it. This cannot be undone."
        confirm="Delete"
        onConfirm={remove}
      />
    </>
  );
}
