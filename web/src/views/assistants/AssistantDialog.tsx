import type { Assistant } from "@langchain/langgraph-sdk";
import type { ReactNode } from "react";
import { useLocation } from "wouter";

import { client } from "../../api/client";
import { parseObjectField, pretty } from "../../lib/json";
import { FormDialog, type Closable } from "../../ui/Dialog";
import { Field, fieldText, GraphOptions, JsonInput } from "../../ui/fields";
import { toast } from "../../ui/Toasts";
import { ownConfig } from "./settings";

/** Creates an assistant, or the next version of the given one. */
export function AssistantDialog({ assistant, onClose }: Closable & { assistant?: Assistant }): ReactNode {
  const [, navigate] = useLocation();
  const save = async (form: FormData): Promise<void> => {
    const fields = {
      name: fieldText(form, "name"),
      description: fieldText(form, "description"),
      graphId: fieldText(form, "graph"),
      context: parseObjectField("The context", fieldText(form, "context")),
      config: parseObjectField("The config", fieldText(form, "config")),
    };
    const saved = await (assistant
      ? client.assistants.update(assistant.assistant_id, fields)
      : client.assistants.create(fields));
    navigate(`/assistants/${saved.assistant_id}`, { replace: assistant !== undefined });
    toast(`Saved version ${saved.version}`);
  };
  return (
    <FormDialog
      title={assistant ? `Edit ${assistant.name}` : "New assistant"}
      submit={assistant ? "Save as a new version" : "Create"}
      onSubmit={save}
      onClose={onClose}
    >
      <div className="fields">
        <Field label="Name">
          <input name="name" defaultValue={assistant?.name} required />
        </Field>
        <Field label="Graph">
          <select name="graph" defaultValue={assistant?.graph_id}>
            <GraphOptions />
          </select>
        </Field>
      </div>
      <Field label="Description">
        <input name="description" defaultValue={assistant?.description ?? ""} />
      </Field>
      <Field label="Context" hint="The settings that the graph reads, such as its model or prompt.">
        <JsonInput name="context" defaultValue={pretty(assistant?.context ?? {})} />
      </Field>
      <Field label="Config" hint="LangGraph's own, such as recursion_limit and tags.">
        <JsonInput name="config" defaultValue={pretty(assistant ? ownConfig(assistant) : {})} />
      </Field>
    </FormDialog>
  );
}
