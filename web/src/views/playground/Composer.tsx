import type { GraphSchema } from "@langchain/langgraph-sdk";
import { useMutation } from "@tanstack/react-query";
import { ArrowUp, Play, Square } from "lucide-react";
import { useState, type KeyboardEvent, type ReactNode } from "react";

import { parseObjectField, type JsonObject } from "../../lib/json";
import { Button } from "../../ui/Button";
import { fieldText, JsonInput } from "../../ui/fields";
import { Choice } from "../../ui/layout";
import { hasFields, readFields, SchemaFields } from "../../ui/SchemaFields";
import { ErrorNotice } from "../../ui/states";

type Mode = "chat" | "form" | "json";

interface ComposerProps {
  schema: GraphSchema["input_schema"];
  isBusy: boolean;
  onRun: (input: JsonObject) => Promise<void>;
  onStop: () => Promise<unknown>;
}

export function Composer({ schema, isBusy, onRun, onStop }: ComposerProps): ReactNode {
  const canChat = !hasFields(schema) || "messages" in schema.properties;
  const modes = { ...(canChat && { chat: "Chat" }), ...(hasFields(schema) && { form: "Form" }), json: "JSON" };
  const [mode, setMode] = useState<Mode>(canChat ? "chat" : "form");
  const stop = useMutation({ mutationFn: onStop });
  const run = useMutation({
    mutationFn: async (element: HTMLFormElement) => {
      const form = new FormData(element);
      if (mode === "json") return onRun(parseObjectField("The input", fieldText(form, "json")));
      if (mode === "form" && hasFields(schema)) return onRun(readFields(schema, form));
      await onRun({ messages: [{ role: "user", content: fieldText(form, "message") }] });
      element.reset();
    },
  });
  const sendOnEnter = (event: KeyboardEvent<HTMLFormElement>): void => {
    const sends =
      mode === "chat" ? event.target instanceof HTMLTextAreaElement && !event.shiftKey : event.ctrlKey || event.metaKey;
    if (event.key !== "Enter" || !sends || event.nativeEvent.isComposing) return;
    event.preventDefault();
    event.currentTarget.requestSubmit();
  };
  return (
    <form
      className="composer stack"
      onKeyDown={sendOnEnter}
      onSubmit={(event) => {
        event.preventDefault();
        if (!isBusy && !run.isPending) run.mutate(event.currentTarget);
      }}
    >
      {mode === "chat" && (
        <textarea name="message" aria-label="Message" placeholder="Write a message" rows={2} required />
      )}
      {mode === "form" && hasFields(schema) && <SchemaFields schema={schema} />}
      {mode === "json" && <JsonInput name="json" aria-label="Input as JSON" defaultValue="{}" />}
      <ErrorNotice error={run.error ?? stop.error} />
      <div className="row">
        <Choice<Mode> label="Input" options={modes} value={mode} onChange={setMode} />
        <span className="grow" />
        {isBusy && (
          <Button icon={Square} aria-busy={stop.isPending} onClick={() => stop.mutate()}>
            Stop
          </Button>
        )}
        <Button
          type="submit"
          tone="primary"
          icon={mode === "chat" ? ArrowUp : Play}
          disabled={isBusy}
          aria-busy={run.isPending}
        >
          {mode === "chat" ? "Send" : "Run"}
        </Button>
      </div>
    </form>
  );
}
