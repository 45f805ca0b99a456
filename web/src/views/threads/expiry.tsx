import { useQuery, type UseQueryResult } from "@tanstack/react-query";
import { useState, type ReactNode } from "react";

import { request, send, threadPath } from "../../api/client";
import type { Expiry, Schemas } from "../../api/types";
import { duration, moment, plural } from "../../lib/format";
import { FormDialog, type Closable } from "../../ui/Dialog";
import { Checkbox, Field, fieldText } from "../../ui/fields";
import { toast } from "../../ui/Toasts";

export function useExpiry(threadId: string): UseQueryResult<Expiry | null> {
  return useQuery({
    queryKey: ["expiry", threadId],
    queryFn: async () => (await request<Schemas["Thread"]>("GET", threadPath(threadId, "?include=ttl"))).ttl,
  });
}

export function describeExpiry(expiry: Expiry | null): string {
  if (!expiry) return "Never expires";
  const fate = expiry.strategy === "delete" ? "Deleted" : `Pruned to ${plural(expiry.keep_last ?? 1, "checkpoint")}`;
  return expiry.expires_at
    ? `${fate} on ${moment(expiry.expires_at)}`
    : `${fate} ${duration(expiry.ttl_minutes * 60)} after its next run`;
}

export function ExpiryDialog({ threadId, onClose }: Closable & { threadId: string }): ReactNode {
  const { data: now } = useExpiry(threadId);
  const [strategy, setStrategy] = useState("delete");
  const submit = async (form: FormData): Promise<void> => {
    const number = (name: string): number => Number(fieldText(form, name));
    const own = strategy === "delete" ? { refresh_on_activity: form.has("refresh") } : { keep_last: number("keep") };
    const ttl = strategy ? { strategy, ttl: number("length") * number("unit"), ...own } : { enabled: false };
    await send("PATCH", threadPath(threadId), { ttl }, { headers: { Prefer: "return=minimal" } });
    toast("Set the thread's TTL");
  };
  return (
    <FormDialog title="Set a TTL" submit="Set the TTL" onSubmit={submit} onClose={onClose}>
      <Field label="When it expires" hint={`Now: ${now === undefined ? "…" : describeExpiry(now)}`}>
        <select value={strategy} onChange={(event) => setStrategy(event.target.value)}>
          <option value="delete">Delete the thread</option>
          <option value="keep_latest">Delete its older checkpoints</option>
          <option value="">Never expire</option>
        </select>
      </Field>
      {strategy && (
        <div className="fields">
          <Field label="After">
            <input name="length" type="number" min={0.01} step="any" defaultValue={30} required />
          </Field>
          <Field label="Unit">
            <select name="unit" defaultValue={1440}>
              <option value={1}>minutes</option>
              <option value={60}>hours</option>
              <option value={1440}>days</option>
            </select>
          </Field>
        </div>
      )}
      {strategy === "delete" && <Checkbox name="refresh">Restart the clock at each run</Checkbox>}
      {strategy === "keep_latest" && (
        <Field label="Checkpoints to keep">
          <input name="keep" type="number" min={1} defaultValue={1} required />
        </Field>
      )}
    </FormDialog>
  );
}
