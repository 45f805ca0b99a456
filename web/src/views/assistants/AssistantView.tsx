import type { Assistant, AssistantVersion } from "@langchain/langgraph-sdk";
import { useQuery } from "@tanstack/react-query";
import { FlaskConical, History, Pencil, Trash2 } from "lucide-react";
import type { ReactNode } from "react";
import { Link, useLocation } from "wouter";

import { client } from "../../api/client";
import { shortId } from "../../lib/format";
import { sameJson } from "../../lib/json";
import { useParameters } from "../../lib/url";
import { Button } from "../../ui/Button";
import { ConfirmButton, DialogButton } from "../../ui/Dialog";
import { Diff } from "../../ui/Diff";
import { GraphPicture } from "../../ui/GraphPicture";
import { Json } from "../../ui/Json";
import { Card, View } from "../../ui/layout";
import { Loaded } from "../../ui/states";
import { Table } from "../../ui/Table";
import { toast } from "../../ui/Toasts";
import { Badge, Facts, Id, Time } from "../../ui/values";
import { AssistantDialog } from "./AssistantDialog";
import { settingsOf } from "./settings";

function changedKeys(version: AssistantVersion, before: AssistantVersion | undefined): string {
  if (!before) return version.version === 1 ? "Created" : "";
  const [a, b] = [settingsOf(before), settingsOf(version)];
  return (
    Object.keys({ ...a, ...b })
      .filter((key) => !sameJson(a[key], b[key]))
      .join(", ") || "Nothing"
  );
}

function Versions({ assistant, versions }: { assistant: Assistant; versions: AssistantVersion[] }): ReactNode {
  const [parameters, change] = useParameters();
  const numbered = (number: unknown): AssistantVersion | undefined =>
    versions.find(({ version }) => version === Number(number));
  const previous = ({ version }: AssistantVersion): AssistantVersion | undefined => numbered(version - 1);
  const shown = numbered(parameters.version) ?? numbered(assistant.version) ?? assistant;
  const against = numbered(parameters.against) ?? previous(shown);
  const rollBack = async (): Promise<void> => {
    await client.assistants.setLatest(assistant.assistant_id, shown.version);
    toast(`Version ${shown.version} is current`);
  };
  const controls = (
    <div className="row">
      {versions.length > 1 && (
        <select
          aria-label="Compare with"
          value={against?.version ?? ""}
          onChange={(event) => change({ against: event.target.value }, true)}
        >
          {!against && <option value="">Compare with…</option>}
          {versions.map(
            ({ version }) =>
              version !== shown.version && (
                <option key={version} value={version}>
                  Against version {version}
                </option>
              ),
          )}
        </select>
      )}
      {shown.version !== assistant.version && (
        <ConfirmButton
          icon={History}
          question={`Make version ${shown.version} current?`}
          consequence={`New runs and crons use it at once. Version ${assistant.version} stays in the list.`}
          confirm="Make it current"
          harmless
          onConfirm={rollBack}
        >
          {shown.version < assistant.version ? "Roll back to this" : "Make this current"}
        </ConfirmButton>
      )}
    </div>
  );
  return (
    <div className="stack spacious">
      <Card title="Versions" flush>
        <Table
          label="Versions"
          rows={versions}
          keyOf={({ version }) => version}
          columns={[
            {
              title: "Version",
              cell: ({ version }) => (
                <>
                  <Link
                    replace
                    href={`/assistants/${assistant.assistant_id}?version=${version}`}
                    aria-current={version === shown.version}
                  >
                    Version {version}
                  </Link>{" "}
                  {version === assistant.version && <Badge tone="good">Current</Badge>}
                </>
              ),
            },
            {
              title: "Changed",
              kind: "wide",
              cell: (row) => <span className="muted">{changedKeys(row, previous(row))}</span>,
            },
            { title: "Created", kind: "minor number", cell: ({ created_at }) => <Time at={created_at} /> },
          ]}
        />
      </Card>
      <Card title={`Version ${shown.version}`} aside={controls}>
        {against && <Diff before={settingsOf(against)} after={settingsOf(shown)} same="These versions are the same." />}
        {against && <h3>All its settings</h3>}
        <Json value={settingsOf(shown)} label="settings" />
      </Card>
    </div>
  );
}

function Actions({ assistant }: { assistant: Assistant }): ReactNode {
  const [, navigate] = useLocation();
  const remove = async (): Promise<void> => {
    await client.assistants.delete(assistant.assistant_id);
    navigate("/assistants", { replace: true });
    toast("Deleted the assistant");
  };
  return (
    <>
      <Button icon={FlaskConical} onClick={() => navigate(`/playground?assistant=${assistant.assistant_id}`)}>
        Playground
      </Button>
      <DialogButton icon={Pencil} dialog={(close) => <AssistantDialog assistant={assistant} onClose={close} />}>
        Edit
      </DialogButton>
      <ConfirmButton
        icon={Trash2}
        label="Delete the assistant"
        question={`Delete ${assistant.name}?`}
        consequence="Its versions and crons go with it, and its runs are stopped. Its threads stay. This cannot be undone."
        confirm="Delete"
        onConfirm={remove}
      />
    </>
  );
}

export function AssistantView({ id }: { id: string }): ReactNode {
  const query = useQuery({
    queryKey: ["assistant", id],
    queryFn: async () => {
      const assistant = await client.assistants.get(id);
      return { assistant, versions: await client.assistants.getVersions(assistant.assistant_id, { limit: 1000 }) };
    },
  });
  const assistant = query.data?.assistant;
  return (
    <View
      parent="Assistants"
      title={assistant?.name ?? shortId(id)}
      actions={assistant && <Actions assistant={assistant} />}
    >
      <Loaded query={query}>
        {({ assistant, versions }) => (
          <div className="columns uneven">
            <Versions assistant={assistant} versions={versions} />
            <Card title="Graph" aside={<Link href={`/runs?assistant=${assistant.assistant_id}`}>See its runs</Link>}>
              <Facts of={{ Graph: assistant.graph_id, Assistant: <Id of={assistant.assistant_id} /> }} />
              <GraphPicture assistantId={assistant.assistant_id} />
            </Card>
          </div>
        )}
      </Loaded>
    </View>
  );
}
