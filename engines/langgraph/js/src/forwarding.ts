// Sends the server a request that has passed the app's middleware, and returns the server's response.

import { blobAt, type Call, type Message } from "./link.ts";

/** What the server wants next. A part of the response is the blob. */
interface Step {
  read?: boolean;
  own?: boolean;
  status?: number;
  headers?: [string, string][];
  more: boolean;
}

const WITHOUT_BODY = [204, 205, 304];

let lastId = 0;

export async function forward(
  call: Call,
  request: Request,
  body: ReadableStream<Uint8Array> | null,
): Promise<Response> {
  const id = ++lastId;
  const reader = body?.getReader();
  /** Gives the server as much of the body as it asks for, and returns the step after that. */
  const feed = async (step: Message<Step>): Promise<Message<Step>> => {
    while (step.args?.read) {
      const part = (await reader?.read())?.value;
      step = await call.ask("forward_next", { id, more: part !== undefined }, part && [part]);
    }
    return step;
  };

  const { pathname, search } = new URL(request.url);
  const head = { id, method: request.method, target: pathname + search, headers: [...request.headers] };
  const first = await feed(await call.ask("forward", head));
  const { own, status = 404, headers, more } = first.args ?? { more: false };
  // The server finds one of the app's routes only if the URL lost a ".." on its way here.
  if (own || WITHOUT_BODY.includes(status)) return new Response(null, { status, headers });
  if (!more) return new Response(new Uint8Array(blobAt(first, 0)), { status, headers });
  const parts = new ReadableStream<Uint8Array>(
    {
      start: (stream) => stream.enqueue(blobAt(first, 0)),
      async pull(stream): Promise<void> {
        const step = await feed(await call.ask("forward_next", { id }));
        stream.enqueue(blobAt(step, 0));
        if (!step.args?.more) stream.close();
      },
      cancel: () => call.tell("forward_end", { id }),
    },
    { highWaterMark: 0 },
  );
  return new Response(parts, { status, headers });
}
