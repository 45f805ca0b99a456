import { Plus } from "lucide-react";
import { useState, type ReactNode } from "react";

import { client } from "../../api/client";
import type { State, ThreadRow } from "../../api/types";
import { isObject, parseObjectField, pretty, type JsonObject } from "../../lib/json";
import type { Message } from "../../lib/messages";
import { useParameters } from "../../lib/url";
import { Button } from "../../ui/Button";
import { FormDialog, type Closable } from "../../ui/Dialog";
import { Field, fieldText, JsonInput } from "../../ui/fields";
import { toast } from "../../ui/Toasts";

interface EditProps extends Closable {
  thread: ThreadRow;
  state: State;
}

/** Updates the state that was on show when the dialog opened, even if the thread has moved on since. */
function useUpdate({ thread, state }: EditProps): (values: JsonObject, asNode?: string) => Promise<void> {
  const [, change] = useParameters();
  const [checkpointId] = useState(state.checkpoint.checkpoint_id ?? undefined);
  return async (values, asNode) => {
    await client.threads.updateState(thread.thread_id, { values, checkpointId, asNode });
    change({ checkpoint: null });
    toast("Saved as a new checkpoint");
  };
}

export function EditStateDialog(props: EditProps): ReactNode {
  const update = useUpdate(props);
  const [text, setText] = useState("{}");
  const values = isObject(props.state.values) ? props.state.values : {};
  const insert = (key: string): void => {
    const value = values[key];
    try {
      setText(
        pretty({
          ...parseObjectField("", text),
          [key]: key === "messages" && Array.isArray(value) ? value.slice(-1) : value,
        }),
      );
    } catch {
      toast("Mend the JSON first");
    }
  };
  const submit = async (form: FormData): Promise<void> =>
    update(parseObjectField("The update", text), fieldText(form, "node").trim() || undefined);
  return (
    <FormDialog title="Edit the state" submit="Save as a new checkpoint" onSubmit={submit} onClose={props.onClose}>
      <Field
        label="Update"
        hint="Each key goes through its reducer, as a node's output does: a list that appends gains these items, and a message replaces the one with its id. At an older checkpoint this makes a fork."
      >
        <JsonInput rows={10} value={text} onChange={(event) => setText(event.target.value)} />
      </Field>
      <div className="row">
        {Object.keys(values).map((key) => (
          <Button key={key} icon={Plus} title="Insert its value" onClick={() => insert(key)}>
            {key}
          </Button>
        ))}
      </div>
      <Field label="As node" hint="The graph goes on as if this node had just run. Empty means the node that ran last.">
        <input name="node" className="mono" />
      </Field>
    </FormDialog>
  );
}

export function EditMessageDialog({ message, ...props }: EditProps & { message: Message }): ReactNode {
  const update = useUpdate(props);
  const submit = (form: FormData): Promise<void> =>
    update({ messages: [{ ...message.stored, content: fieldText(form, "text") }] });
  return (
    <FormDialog title="Edit the message" submit="Save as a new checkpoint" onSubmit={submit} onClose={props.onClose}>
      <Field
        label="Text"
        hint="LangGraph's message reducer replaces the message that has this id. Later messages stay."
      >
        <textarea name="text" rows={6} defaultValue={message.text} />
      </Field>
    </FormDialog>
  );
}
