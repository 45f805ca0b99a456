// Small values that look the same in every view.
import { Copy } from "lucide-react";
import { useSyncExternalStore, type ReactNode } from "react";
import { Link } from "wouter";

import { moment, NONE, relative, shortId } from "../lib/format";
import { Button } from "./Button";
import { toast } from "./Toasts";

export type Tone = "good" | "bad" | "warn" | "busy" | "plain";

export function Badge({ tone = "plain", children }: { tone?: Tone; children: ReactNode }): ReactNode {
  return (
    <span className="badge" data-tone={tone}>
      {children}
    </span>
  );
}

const STATUS_TONES: Record<string, Tone> = {
  success: "good",
  ready: "good",
  error: "bad",
  timeout: "bad",
  stuck: "bad",
  interrupted: "warn",
  draining: "warn",
  running: "busy",
  busy: "busy",
};

export function Status({ of }: { of: string }): ReactNode {
  return <Badge tone={STATUS_TONES[of]}>{of.charAt(0).toUpperCase() + of.slice(1)}</Badge>;
}

const TICK = 10_000;

function onTick(tick: () => void): () => void {
  const timer = setInterval(tick, TICK);
  return () => clearInterval(timer);
}

export function Time({ at }: { at: string | null | undefined }): ReactNode {
  const now = useSyncExternalStore(onTick, () => Math.floor(Date.now() / TICK) * TICK);
  if (!at) return NONE;
  return (
    <time dateTime={at} title={moment(at)}>
      {relative(at, now + TICK / 2)}
    </time>
  );
}

export function CopyButton({ text, what }: { text: () => string; what: string }): ReactNode {
  // Browsers offer no clipboard to a page that came over plain HTTP from another machine.
  if (!navigator.clipboard) return null;
  const copy = (): void => void navigator.clipboard.writeText(text()).then(() => toast(`Copied the ${what}`));
  return <Button tone="quiet" icon={Copy} label={`Copy the ${what}`} onClick={copy} />;
}

export function Id({ of }: { of: string }): ReactNode {
  return (
    <span className="id">
      <code>{of}</code>
      <CopyButton text={() => of} what="id" />
    </span>
  );
}

export function IdLink({ kind, id }: { kind: "threads" | "runs" | "crons"; id: string }): ReactNode {
  return (
    <Link href={`/${kind}/${encodeURIComponent(id)}`} className="mono" title={id}>
      {shortId(id)}
    </Link>
  );
}

/** A list of names and values, without those that are absent. */
export function Facts({ of }: { of: Record<string, ReactNode> }): ReactNode {
  return (
    <dl className="facts">
      {Object.entries(of).map(
        ([name, value]) =>
          (value || value === 0) && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}
