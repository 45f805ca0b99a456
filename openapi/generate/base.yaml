# What the annotations share. Paths and schemas come from them.
openapi: 3.1.0
info:
  title: Cairn
  version: dev
  license:
    name: Apache-2.0
    identifier: Apache-2.0
  description: |
    The HTTP API of Cairn, an open Agent Server for LangGraph. The official SDKs speak it unchanged.

    To try it, find a graph with `POST /assistants/search`, make a thread with `POST /threads`, and run the one on
    the other with `POST /threads/{thread_id}/runs/wait`. The examples use a graph named `agent`.

    An error is `{"detail": "..."}`, naming the field and the cause. In a request, unknown fields are ignored and
    `null` stands for a field left out. Every answer has an `X-Request-Id`, under which the log has the request.
servers:
  - url: /
security:
  - bearer: []
  - apiKey: []
tags:
  - {name: Assistants, description: "A graph with settings, in versions"}
  - {name: Threads, description: "A conversation or task, which keeps its state between runs"}
  - {name: State, description: "A thread's values, now and at each checkpoint"}
  - {name: Runs, description: "A graph's work on a thread"}
  - {name: Stateless runs, description: "Runs on a thread of their own, which is deleted afterwards"}
  - {name: Thread protocol, description: "Commands and events, as useStream speaks them"}
  - {name: Crons, description: "Runs on a schedule"}
  - {name: Store, description: "Long-term memory, shared between threads"}
  - {name: Checkpoints, description: "Checkpoints as plain JSON, for agents that run elsewhere"}
  - {name: Maintenance, description: "Pruning, verifying, restoring and moving threads"}
  - {name: Insights, description: "Figures and reports across threads"}
  - {name: Releases, description: "The versions of the project's code that are deployed, and which of them gets new work"}
  - {name: Generative UI, description: "The React components that graphs ask a page to show"}
  - {name: MCP, description: "Assistants as tools of the Model Context Protocol"}
  - {name: System, description: "Health, metrics and pages"}
paths: {}
components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: A JWT or an API key.
    apiKey:
      type: apiKey
      in: header
      name: x-api-key
      description: An API key.
  # A path's parameters are found here by name. Headers are named in @x-takes.
  parameters:
    assistant_id:
      name: assistant_id
      in: path
      required: true
      description: An assistant's id, or a graph's id for its default assistant.
      schema: {type: string}
      example: agent
    thread_id: {name: thread_id, in: path, required: true, schema: {type: string, format: uuid}}
    run_id: {name: run_id, in: path, required: true, schema: {type: string, format: uuid}}
    cron_id: {name: cron_id, in: path, required: true, schema: {type: string, format: uuid}}
    checkpoint_id: {name: checkpoint_id, in: path, required: true, schema: {type: string}}
    Idempotency-Key:
      name: Idempotency-Key
      in: header
      description: Makes the request safe to repeat. The same key and body give the first request's result.
      schema: {type: string}
    Last-Event-ID:
      name: Last-Event-ID
      in: header
      description: The id of the last event received. The stream goes on after it.
      schema: {type: string}
    Prefer:
      name: Prefer
      in: header
      description: With `return=minimal` the answer is 204.
      schema: {type: string}
    If-Match:
      name: If-Match
      in: header
      description: Goes ahead only if the item has one of these ETags, or with `*` if it exists.
      schema: {type: string}
    If-None-Match:
      name: If-None-Match
      in: header
      description: With `*`, goes ahead only if there is no such item.
      schema: {type: string}
  # These are named in @x-sets.
  headers:
    X-Pagination-Next:
      description: The next page's offset, if one follows.
      schema: {type: integer}
    X-Pagination-Total:
      description: The number of all matches, on the last page only.
      schema: {type: integer}
    Content-Location:
      description: The run's path, which ends in its id.
      schema: {type: string}
    Location:
      description: The path at which to go on if the connection breaks.
      schema: {type: string}
    ETag:
      description: The item's version, for `If-Match`.
      schema: {type: string}
