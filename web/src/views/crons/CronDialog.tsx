import { useEffect, useState, type ReactNode } from "react";
import { useLocation } from "wouter";

import { request, threadPath } from "../../api/client";
import type { CronRow } from "../../api/types";
import { parseField, pretty } from "../../lib/json";
import { FormDialog, type Closable } from "../../ui/Dialog";
import { AssistantSelect, Checkbox, Field, fieldText, JsonInput } from "../../ui/fields";
import { toast } from "../../ui/Toasts";
import { Firings, inWords } from "./schedule";

const EXAMPLE = { messages: [{ role: "user", content: "" }] };

/** Follows a text once it has stopped changing. */
function useSettled(text: string): string {
  const [settled, setSettled] = useState(text);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(text), 400);
    return () => clearTimeout(timer);
  }, [text]);
  return settled;
}

/** Creates a cron, or changes the given one. */
export function CronDialog({ cron, onClose }: Closable & { cron?: CronRow }): ReactNode {
  const [, navigate] = useLocation();
  const [schedule, setSchedule] = useState(cron?.schedule ?? "0 9 * * mon-fri");
  const [timezone, setTimezone] = useState(
    cron ? (cron.timezone ?? "UTC") : Intl.DateTimeFormat().resolvedOptions().timeZone,
  );
  const [thread, setThread] = useState(cron?.thread_id ?? "");
  const save = async (form: FormData): Promise<void> => {
    const fields = {
      schedule,
      timezone,
      input: parseField("The input", fieldText(form, "input").trim() || "null"),
      on_run_completed: thread ? undefined : form.has("keep") ? "keep" : "delete",
    };
    if (cron) {
      await request("PATCH", `/runs/crons/${cron.cron_id}`, fields);
    } else {
      const path = thread ? threadPath(thread, "/runs/crons") : "/runs/crons";
      const made = await request<CronRow>("POST", path, { ...fields, assistant_id: fieldText(form, "assistant") });
      navigate(`/crons/${made.cron_id}`);
    }
    toast("Saved the cron");
  };
  return (
    <FormDialog
      title={cron ? "Edit the cron" : "New cron"}
      submit={cron ? "Save" : "Create"}
      onSubmit={save}
      onClose={onClose}
    >
      {!cron && (
        <div className="fields">
          <Field label="Assistant">
            <AssistantSelect name="assistant" required />
          </Field>
          <Field label="Thread">
            <input
              placeholder="A new one each time, or an id"
              value={thread}
              onChange={(event) => setThread(event.target.value.trim())}
            />
          </Field>
        </div>
      )}
      <div className="fields">
        <Field
          label="Schedule"
          hint={inWords(schedule) || "Minute, hour, day, month and weekday; @daily; or @every 90m"}
        >
          <input className="mono" value={schedule} onChange={(event) => setSchedule(event.target.value)} required />
        </Field>
        <Field label="Time zone">
          <input list="zones" value={timezone} onChange={(event) => setTimezone(event.target.value)} required />
        </Field>
      </div>
      <datalist id="zones">
        {Intl.supportedValuesOf("timeZone").map((zone) => (
          <option key={zone} value={zone} />
        ))}
      </datalist>
      <Firings schedule={useSettled(schedule)} timezone={useSettled(timezone)} limit={3} />
      <Field label="Input">
        <JsonInput name="input" defaultValue={pretty(cron ? cron.payload.input : EXAMPLE)} />
      </Field>
      {!thread && (
        <Checkbox name="keep" defaultChecked={cron?.on_run_completed !== "delete"}>
          Keep each run's thread, so that it can be looked at here
        </Checkbox>
      )}
    </FormDialog>
  );
}
