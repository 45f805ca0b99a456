import assert from "node:assert/strict";
import { test } from "node:test";

import { assertAccessible, launch, newTab, settings } from "./browser.js";

test("a token shows its subject's threads, until they sign out", async (t) => {
  const browser = await launch();
  t.after(() => browser.close());
  const page = await newTab(browser);
  const token = page.getByLabel("Token or API key");
  await page.open("/threads");
  await token.fill("not-a-token");
  await token.press("Enter");
  await page.sees("The server did not accept that");
  await assertAccessible(page);

  await token.fill(settings.token);
  await page.button("Sign in").click();
  await page.sees("Only for alice");
  assert.equal(await page.getByText("Only for bob").count(), 0);
  await page.getByRole("link", { name: "Only for alice" }).click();
  await page.getByRole("link", { name: "See the run" }).click();
  await page.reload();
  await page.sees("Only an admin sees tracebacks");
  await page.getByRole("link", { name: "Overview" }).click();
  await page.sees("Only an admin sees the workers");
  await page.sees("postgres");

  await page.button("Sign out").click();
  await token.waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length), 0);
  assert.deepEqual(page.problems, []);
});
