// LoadExternalComponent in Chromium, on a page from another origin. e2e/test_generative_ui.py starts the server.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, test } from "node:test";

import { build } from "esbuild";
import { chromium } from "playwright-core";

import { apiUrl } from "./support.js";

const apiKey = process.env.CAIRN_TEST_KEY;

const { outputFiles } = await build({ entryPoints: ["frontends/page.js"], bundle: true, write: false });
const site = createServer((request, response) => {
  const isScript = request.url === "/page.js";
  response.setHeader("Content-Type", `text/${isScript ? "javascript" : "html"}; charset=utf-8`);
  response.end(isScript ? outputFiles[0].contents : '<main></main><script src="/page.js"></script>');
});
await once(site.listen(0, "127.0.0.1"), "listening");
const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close().then(() => site.close()));

for (const assistantId of ["py-agent", "js-agent"]) {
  test(`the components of ${assistantId} are shown, styled, updated and removed`, async () => {
    const page = await browser.newPage();
    page.setDefaultTimeout(90_000);
    const errors = [];
    page.on("pageerror", (error) => errors.push(error));
    await page.goto(`http://127.0.0.1:${site.address().port}/?${new URLSearchParams({ apiUrl, assistantId, apiKey })}`);

    await page.getByRole("button", { name: "Ask" }).click();
    const heading = await page.getByRole("heading", { name: "Oslo" }).elementHandle();
    await page.waitForFunction((element) => globalThis.getComputedStyle(element).fontSize === "31px", heading);

    const question = page.getByRole("button", { name: "Answer" });
    await question.click();
    await page.getByRole("heading", { name: "Oslo: 21 °C" }).waitFor();
    await question.waitFor({ state: "detached" });
    assert.deepEqual(errors, []);
  });
}
