import assert from "node:assert/strict";
import { test } from "node:test";

import { launch, newTab, settings } from "./browser.js";

test("the API's viewer runs an example with a key, and asks no other server", async (t) => {
  const browser = await launch();
  t.after(() => browser.close());
  const page = await newTab(browser);
  await page.goto(`${settings.url}/docs`);

  await page.button("Authorize").click();
  const form = page.locator(".auth-container", { hasText: "x-api-key" });
  await form.getByRole("textbox").fill(settings.token);
  await form.locator("button.authorize").click();
  await page.button("Close", form).click();

  const route = page.locator(".opblock", { has: page.locator('[data-path="/runs/wait"]') });
  await route.locator(".opblock-summary-control").click();
  await page.button("Try it out", route).click();
  await page.button("Execute", route).click();
  await page.sees("Hello, Ada", route.locator(".live-responses-table"));
  assert.deepEqual(page.problems, []);
});
