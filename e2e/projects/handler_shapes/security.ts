// The twin of security.py.

import { Auth, HTTPException } from "@langchain/langgraph-sdk/auth";

export const auth = new Auth().authenticate((request) => {
  const name = request.headers.get("authorization")?.replace("Bearer ", "");
  if (!name) throw new HTTPException(401);
  return { identity: name, permissions: [], api_token: `${name}-secret-token` };
});

const onlyOwn = ({ user }) => ({ owner: user.identity });

function stamp({ user, value }) {
  value.metadata ??= {};
  value.metadata.owner = user.identity;
}

function own(event) {
  stamp(event);
  return onlyOwn(event);
}

function pinTenant(event) {
  event.value.kwargs.config.configurable.tenant = event.user.identity;
  return own(event);
}

const ownOrShared = (event) => ({ $or: [onlyOwn(event), { readers: { $contains: event.user.identity } }] });

function refuse() {
  throw new HTTPException(403);
}

function prefix({ user, value }) {
  value.namespace = [user.identity, ...(value.namespace ?? [])];
}

const ownNamespaceOnly = ({ user, value }) => value.namespace?.[0] === user.identity;

const creates = "threads:create threads:create_run assistants:create crons:create";
const reads = "threads:read assistants:read crons:read";
const searches = "threads:search assistants:search crons:search";
const uses = (resource) => ["read", "update", "delete", "search"].map((action) => `${resource}:${action}`).join(" ");
const SHAPES = {
  no_handlers: {},
  one_owner_filter: { "*": own },
  create_run_without_filter: {
    "threads:create threads:create_run assistants:create": stamp,
    [`${uses("threads")} ${uses("assistants")}`]: onlyOwn,
    store: ownNamespaceOnly,
  },
  no_create_run_handler: { "threads:create assistants crons": own, [uses("threads")]: onlyOwn },
  creates_only_stamp: { [creates]: stamp, "*": onlyOwn },
  only_reads_filter: { [creates]: stamp, [reads]: onlyOwn },
  reads_and_searches_filter: { [creates]: stamp, [`${reads} ${searches}`]: onlyOwn },
  only_threads: { threads: own },
  refused_by_default: { "*": refuse, "threads:create threads:create_run threads:read assistants": own },
  shared_with_readers: { "*": own, "threads:read threads:search": ownOrShared },
  pinned_tenant: { "*": own, "threads:create_run": pinTenant },
  store_rewriting: { "*": own, store: prefix },
  store_refusal: { "*": own, store: refuse },
};
for (const [events, handler] of Object.entries(SHAPES[process.env.AUTH_SHAPE]))
  for (const event of events.split(" ")) auth.on(event, handler);
