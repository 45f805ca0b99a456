// Puts Cairn's own handlers around those of the project's Hono app.

import { forward } from "./forwarding.ts";
import type { Call, Json } from "./link.ts";

export interface Route {
  method: string;
  path: string;
  handler: ((...args: never[]) => unknown) & { __COMPOSED_HANDLER?: Route["handler"] };
}

export interface Hono {
  routes: Route[];
  router: { add: (method: string, path: string, entry: [Route["handler"], Route]) => void };
  basePath: (path: string) => Hono;
  fetch: (request: Request, env: Json) => Response | Promise<Response>;
}

interface Context {
  env: { user: Json | null; [CALL]: Call };
  req: { raw: Request; arrayBuffer: () => Promise<ArrayBuffer> };
  set: (key: string, value: unknown) => void;
  newResponse: (body: ReadableStream | null, init: Response) => Response;
}

const CLIENT_LEFT = 499;

/** The key of the server's call in a request's bindings. */
export const CALL = Symbol("call");

/** Returns an app with these handlers, in which the user is also `c.var.auth`, as on the Agent Server. */
export function withCaller(app: Hono, routes: Route[]): Hono {
  const setCaller = (c: Context, next: () => Promise<void>): Promise<void> => {
    if (c.env.user) c.set("auth", { user: c.env.user, scopes: c.env.user.permissions });
    return next();
  };
  // The copy keeps the app's options, and its handlers for errors and for unknown paths.
  const copy = app.basePath("/");
  copy.router = new (app.constructor as new () => Hono)().router;
  for (const route of [everywhere(setCaller), ...routes])
    copy.router.add(route.method, route.path, [route.handler, route]);
  return copy;
}

/** Returns an app that sends the server whatever passes the middleware. */
export function forwardingApp(app: Hono, middleware: Route[]): Hono {
  const toServer = async (c: Context): Promise<Response> => {
    // A body can be read only once, so Hono keeps what middleware has read.
    const body = c.req.raw.bodyUsed ? new Response(await c.req.arrayBuffer()).body : c.req.raw.body;
    const response = await forward(c.env[CALL], c.req.raw, body).catch((error: unknown) => {
      if (!c.env[CALL].signal.aborted) throw error;
      return new Response(null, { status: CLIENT_LEFT });
    });
    // This adds the headers that middleware has set already.
    return c.newResponse(response.body, response);
  };
  return withCaller(app, [...middleware, everywhere(toServer)]);
}

function everywhere(handler: Route["handler"]): Route {
  return { method: "ALL", path: "/*", handler };
}
