import { Trash2 } from "lucide-react";
import { useState, type ReactNode } from "react";

import { hasStatus, send } from "../../api/client";
import type { StoreItem } from "../../api/types";
import { moment } from "../../lib/format";
import { parseObjectField, pretty } from "../../lib/json";
import { ConfirmButton, FormDialog, type Closable } from "../../ui/Dialog";
import { Field, fieldText, JsonInput } from "../../ui/fields";
import { toast } from "../../ui/Toasts";

/** Refuses to overwrite what somebody else has written since the item was read. */
async function write(method: "PUT" | "DELETE", body: object, read: StoreItem | undefined): Promise<void> {
  const condition: Record<string, string> = read
    ? read.etag
      ? { "If-Match": `"${read.etag}"` }
      : {}
    : { "If-None-Match": "*" };
  try {
    await send(method, "/store/items", body, { headers: condition });
  } catch (cause) {
    // A project's own store has no ETags, and refuses conditions.
    if (hasStatus(cause, 422) && cause.message.startsWith("If-Match"))
      return void (await send(method, "/store/items", body));
    if (!hasStatus(cause, 412)) throw cause;
    const text = read
      ? "The item has changed since you opened it. Copy your edit, then open the item again."
      : "An item has that key already.";
    throw new Error(text, { cause });
  }
}

/** Creates an item in the namespace, or changes the given one. */
export function ItemDialog({
  item: latest,
  namespace,
  onClose,
}: Closable & { item?: StoreItem; namespace: string }): ReactNode {
  const [item] = useState(latest);
  const save = async (form: FormData): Promise<void> => {
    const name = { namespace: fieldText(form, "namespace").split("."), key: item?.key ?? fieldText(form, "key") };
    const value = parseObjectField("The value", fieldText(form, "value"));
    await write("PUT", { ...name, value, ttl: Number(fieldText(form, "ttl")) || undefined }, item);
    toast("Saved the item");
  };
  const remove = async (): Promise<void> => {
    await write("DELETE", { namespace: item?.namespace, key: item?.key }, item);
    onClose();
    toast("Deleted the item");
  };
  const extra = item && (
    <ConfirmButton
      icon={Trash2}
      question={`Delete ${item.key}?`}
      consequence="This cannot be undone."
      confirm="Delete"
      onConfirm={remove}
    >
      Delete
    </ConfirmButton>
  );
  return (
    <FormDialog
      title={item ? "Edit the item" : "New item"}
      submit="Save"
      extra={extra}
      onSubmit={save}
      onClose={onClose}
    >
      <div className="fields">
        <Field label="Namespace" hint={!item && "Labels joined with dots"}>
          <input name="namespace" className="mono" defaultValue={namespace} readOnly={item !== undefined} required />
        </Field>
        <Field label="Key">
          <input name="key" className="mono" defaultValue={item?.key} readOnly={item !== undefined} required />
        </Field>
      </div>
      <Field label="Value" hint={item && `Last written on ${moment(item.updated_at)}`}>
        <JsonInput name="value" rows={10} defaultValue={pretty(item?.value ?? {})} />
      </Field>
      <Field label="TTL in minutes" hint="Saving restarts the clock. Empty means the project's default, if it has one.">
        <input name="ttl" type="number" min={0.01} step="any" />
      </Field>
    </FormDialog>
  );
}
