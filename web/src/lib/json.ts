export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isEmpty(value: unknown): boolean {
  return value == null || value === "" || (typeof value === "object" && Object.keys(value).length === 0);
}

// An id of 64 bits must survive being shown and edited, which a double does not allow.
const { rawJSON } = JSON as { rawJSON?: (text: string) => unknown };
if (rawJSON) {
  Object.defineProperty(BigInt.prototype, "toJSON", {
    value(this: bigint): unknown {
      return rawJSON(this.toString());
    },
  });
}

/** Like JSON.parse, but an integer that a double would round becomes a bigint. */
export function parseJson(text: string): unknown {
  if (!rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value: unknown, { source = "" }: { source?: string } = {}) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? BigInt(source) : value,
  );
}

/** Parses what a person typed into the named field. */
export function parseField(name: string, text: string): unknown {
  try {
    return parseJson(text);
  } catch (cause) {
    throw new Error(`${name} is not valid JSON: ${(cause as Error).message}`, { cause });
  }
}

/** An empty field is an empty object. */
export function parseObjectField(name: string, text: string): JsonObject {
  const value = text.trim() ? parseField(name, text) : {};
  if (!isObject(value)) throw new Error(`${name} must be a JSON object, such as {"key": "value"}.`);
  return value;
}

export function pretty(value: unknown): string {
  return JSON.stringify(value, null, 2) ?? "";
}

/** A string as it is, and anything else as JSON on one line. */
export function asText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}

export function sameJson(a: unknown, b: unknown): boolean {
  return JSON.stringify(a) === JSON.stringify(b);
}
