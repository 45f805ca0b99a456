// What a view shows in place of its data.
import type { UseQueryResult } from "@tanstack/react-query";
import { CircleAlert, Info, LoaderCircle, type LucideIcon } from "lucide-react";
import type { ReactNode } from "react";

import { ApiError, hasStatus } from "../api/client";
import { Button } from "./Button";

export function Spinner(): ReactNode {
  return <LoaderCircle className="spin" />;
}

export function Loading(): ReactNode {
  return (
    <div className="loading" role="status">
      <Spinner /> Loading…
    </div>
  );
}

interface EmptyProps {
  icon: LucideIcon;
  title: string;
  action?: ReactNode;
  children: ReactNode;
}

export function Empty({ icon: Icon, title, action, children }: EmptyProps): ReactNode {
  return (
    <div className="empty">
      <Icon />
      <strong>{title}</strong>
      <p>{children}</p>
      {action}
    </div>
  );
}

interface NoticeProps {
  tone?: "bad" | "warn" | "good";
  action?: ReactNode;
  children: ReactNode;
}

export function Notice({ tone, action, children }: NoticeProps): ReactNode {
  return (
    <div className="notice" data-tone={tone} role={tone === "bad" ? "alert" : undefined}>
      {tone === "bad" || tone === "warn" ? <CircleAlert /> : <Info />}
      <div>{children}</div>
      {action}
    </div>
  );
}

export function ErrorNotice({ error, retry }: { error: Error | null; retry?: () => unknown }): ReactNode {
  if (!error) return null;
  // What the project's setup rules out is no failure.
  if (error instanceof ApiError && error.status === 501) return <Notice>{error.message}</Notice>;
  const hopeless = hasStatus(error, 403, 404, 422);
  return (
    <Notice tone="bad" action={retry && !hopeless && <Button onClick={() => retry()}>Try again</Button>}>
      {error.message}
      {hasStatus(error, 403) && <p>Sign in with a token that allows this.</p>}
    </Notice>
  );
}

/** Shows a query's data once it is there, and keeps it on show while a refresh fails. */
export function Loaded<T>({
  query,
  children,
}: {
  query: UseQueryResult<T>;
  children: (data: T) => ReactNode;
}): ReactNode {
  const gone = hasStatus(query.error, 404);
  return (
    <>
      {query.isPending && <Loading />}
      <ErrorNotice error={query.error} retry={query.refetch} />
      {query.data !== undefined && !gone && children(query.data)}
    </>
  );
}
