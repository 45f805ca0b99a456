// Frames to and from the server. docs/architecture.md describes them.

import type { Duplex } from "node:stream";

export type Json = Record<string, unknown>;

export interface Message<Args = unknown> {
  args?: Args;
  blobs?: Uint8Array[];
}

export interface Request {
  op: string;
  id: number;
  call: number;
  args: Json;
}

interface Header extends Partial<Request> {
  re?: number;
  error?: { error: string; message: string };
  sizes?: number[];
}

/** The server could not do what the graph asked of it. */
export class ServerError extends Error {
  override name = "ServerError";
}

export class ValueError extends Error {
  override name = "ValueError";
}

/** A private name that one of Cairn's guarantees needs has changed in the project's version of a library. */
export class UnsupportedLibraryError extends Error {
  override name = "UnsupportedLibraryError";
}

export function blobAt(message: Message, number: number): Buffer {
  const blob = message.blobs?.[number];
  if (blob === undefined) throw new ServerError(`the server's reply has no blob ${number}`);
  return Buffer.from(blob.buffer, blob.byteOffset, blob.byteLength);
}

export function jsonAt(message: Message, number: number): unknown {
  return JSON.parse(blobAt(message, number).toString());
}

export class Link {
  readonly #socket: Duplex;
  readonly #waiting = new Map<number, { resolve: (reply: Message) => void; reject: (error: Error) => void }>();
  #lastId = 0;

  constructor(socket: Duplex) {
    this.#socket = socket;
  }

  /** Writes at once, because the node that runs next may block the event loop. */
  send(header: Json, blobs: Uint8Array[] = []): void {
    if (blobs.length > 0) header.sizes = blobs.map((blob) => blob.length);
    const head = Buffer.from(`size${JSON.stringify(header)}`);
    head.writeUInt32BE(head.length - 4);
    this.#socket.write(Buffer.concat([head, ...blobs]));
  }

  ask(header: Json, blobs?: Uint8Array[]): Promise<Message> {
    const id = ++this.#lastId;
    return new Promise((resolve, reject) => {
      this.send({ ...header, id }, blobs);
      this.#waiting.set(id, { resolve, reject });
    });
  }

  /** Hands the server's requests to `handle`, and its replies to those who wait. */
  listen(handle: (request: Request) => void): void {
    const parts = this.#parse(handle);
    let wanted = parts.next().value;
    const take = (): Buffer | null => (wanted === 0 ? Buffer.alloc(0) : (this.#socket.read(wanted) as Buffer | null));
    this.#socket.on("readable", () => {
      for (let part = take(); part?.length === wanted; part = take()) wanted = parts.next(part).value;
    });
  }

  /** Yields how many bytes it needs next. */
  *#parse(handle: (request: Request) => void): Generator<number, never, Buffer> {
    for (;;) {
      const header = JSON.parse((yield (yield 4).readUInt32BE()).toString()) as Header;
      const blobs = [];
      for (const size of header.sizes ?? []) blobs.push(yield size);
      if (header.re === undefined) {
        handle(header as Request);
        continue;
      }
      const waiter = this.#waiting.get(header.re);
      this.#waiting.delete(header.re);
      if (header.error)
        waiter?.reject(new (header.error.error === "ValueError" ? ValueError : ServerError)(header.error.message));
      else waiter?.resolve({ args: header.args, blobs });
    }
  }
}

/** One request from the server. The server handles the worker's own requests as part of it, under its lease. */
export class Call {
  readonly #link: Link;
  readonly #id: number;
  /** Set when the server shuts down, and wants the work to end where it loses nothing. */
  draining = false;

  constructor(
    link: Link,
    id: number,
    /** Aborts when the server cancels the work. */
    readonly signal = new AbortController().signal,
  ) {
    this.#link = link;
    this.#id = id;
  }

  /** Returns a Call whose requests belong to no request of the server's. */
  detached(): Call {
    return new Call(this.#link, 0);
  }

  tell(op: string, args?: unknown, blobs?: Uint8Array[]): void {
    this.#link.send({ call: this.#id, op, args }, blobs);
  }

  ask<Args = unknown>(op: string, args: unknown, blobs?: Uint8Array[]): Promise<Message<Args>> {
    return this.#link.ask({ call: this.#id, op, args }, blobs) as Promise<Message<Args>>;
  }
}
