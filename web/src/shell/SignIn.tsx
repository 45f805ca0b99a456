import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { hasCredentials, request, setCredentials } from "../api/client";
import { queries } from "../api/queries";
import type { Whoami } from "../api/types";
import logo from "../assets/cairn.svg";
import { Button } from "../ui/Button";
import { Field, fieldText } from "../ui/fields";
import { ErrorNotice, Notice } from "../ui/states";

async function signIn(form: FormData): Promise<void> {
  const token = fieldText(form, "token").trim();
  if (!/^[ -~]+$/.test(token)) throw new Error("A token has only ASCII characters. Copy it again.");
  const asKey = fieldText(form, "header") === "x-api-key";
  setCredentials(asKey ? { "x-api-key": token } : { Authorization: `Bearer ${token.replace(/^Bearer +/i, "")}` });
  const caller = await request<Whoami>("GET", "/whoami");
  if (!caller.authenticated) {
    setCredentials(null);
    throw new Error(`The server did not accept that: ${caller.detail ?? "it gave no reason"}`);
  }
  // Nothing that an earlier caller saw may stay.
  queries.removeQueries({ predicate: ({ queryKey }) => queryKey[0] !== "whoami" });
  queries.setQueryData(["whoami"], caller);
}

export function SignIn({ caller }: { caller: Whoami }): ReactNode {
  const attempt = useMutation({ mutationFn: signIn });
  const builtin = (
    <>
      Make one with <code>cairn token --subject NAME</code>.
    </>
  );
  return (
    <main className="sign-in">
      <form
        className="card stack"
        onSubmit={(event) => {
          event.preventDefault();
          attempt.mutate(new FormData(event.currentTarget));
        }}
      >
        <img src={logo} alt="" />
        <h1>Sign in to Cairn</h1>
        <p className="muted">You will see what your token allows. It is kept in this tab until you close it.</p>
        {attempt.isIdle && hasCredentials() && <Notice tone="warn">Sign in again: {caller.detail}</Notice>}
        <Field
          label="Token or API key"
          hint={caller.auth === "builtin" ? builtin : "One that the project's auth handler accepts."}
        >
          <input name="token" type="password" autoComplete="off" required autoFocus />
        </Field>
        {caller.auth === "custom" && (
          <Field label="Send it as">
            <select name="header">
              <option value="authorization">Authorization: Bearer</option>
              <option>x-api-key</option>
            </select>
          </Field>
        )}
        <ErrorNotice error={attempt.error} />
        <Button type="submit" tone="primary" aria-busy={attempt.isPending}>
          Sign in
        </Button>
      </form>
    </main>
  );
}
