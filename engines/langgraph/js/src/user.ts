// The authenticated user, as graphs get it.

import { inspect } from "node:util";

import type { Json } from "./link.ts";

const SETTING = "langgraph_auth_user";

/** A copy of the settings whose user is left out when they are serialized or printed, as a field may be a credential. */
export function withGuardedUser(configurable: Json): Json {
  const fields = configurable[SETTING] as Json | null | undefined;
  if (fields == null) return { ...configurable };
  const user: Json = { ...fields };
  Object.defineProperties(user, {
    // The argument is the name under which JSON.stringify met it. A graph that serializes the user itself gets it all.
    toJSON: { value: (name?: string) => (name === SETTING ? undefined : { ...user }) },
    [inspect.custom]: { value: () => `User(identity=${inspect(user.identity)})` },
  });
  return { ...configurable, [SETTING]: user };
}
