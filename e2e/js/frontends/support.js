import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";

// Without a URL the SDK would pick a port of its own.
export const apiUrl = process.env.CAIRN_TEST_URL;
assert.ok(apiUrl, "CAIRN_TEST_URL is not set: these tests are run by test_frontends.py and test_generative_ui.py");

/** The model stops before the gate's word until the gate is opened. */
export function newGate() {
  const word = `gate-${randomUUID()}`;
  return { word, open: () => writeFileSync(join(process.env.GATES, word), "") };
}
