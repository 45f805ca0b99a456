// Opens the console of the server that e2e/console_support.py names, in the Chromium on PATH.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import axe from "axe-core";
import { chromium } from "playwright-core";

export const settings = JSON.parse(process.env.CAIRN_TEST_CONSOLE);

export function launch() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** A tab whose `problems` gather its console's errors, its exceptions and its requests to other servers. */
export async function newTab(browser, options = {}) {
  const defaults = {
    viewport: { width: 1440, height: 900 },
    locale: "en-GB",
    timezoneId: "UTC",
    reducedMotion: "reduce",
  };
  const page = await browser.newPage({ ...defaults, ...options });
  const url = options.baseURL ?? settings.url;
  page.setDefaultTimeout(60_000);
  page.problems = [];
  page.on("console", (message) => {
    if (["error", "warning"].includes(message.type()))
      page.problems.push(`${message.text()} at ${message.location().url}`);
  });
  page.on("pageerror", (error) => page.problems.push(error.stack));
  page.on("request", (request) => request.url().includes(url) || page.problems.push(`it asked for ${request.url()}`));
  page.open = (path) => page.goto(`${url}/console${path}`);
  page.button = (name, within = page) => within.getByRole("button", { name, exact: true });
  page.sees = (text, within = page) => within.getByText(text).first().waitFor();
  page.dialog = () => page.getByRole("dialog").last();
  page.settled = () => page.waitForFunction(() => document.querySelector("h1") && !document.querySelector(".loading"));
  /** Presses a dialog's button, and waits for the dialog to be done. */
  page.confirm = async (name) => {
    const dialog = await page.dialog().elementHandle();
    await page.button(name, page.dialog()).click();
    await dialog.waitForElementState("hidden");
  };
  return page;
}

export async function assertAccessible(page) {
  await page.settled();
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"], preload: false }));
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  const findings = serious.flatMap(({ id, nodes }) =>
    nodes.map(({ html, failureSummary }) => `${id}: ${html}\n${failureSummary}`),
  );
  assert.deepEqual(findings, [], page.url());
}

export async function api(method, path, body) {
  const response = await fetch(settings.url + path, { method, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, text);
  return text && JSON.parse(text);
}

const { ids = {} } = settings;

/** Each view with its path, and a text that shows that its data is there. */
export const VIEWS = {
  overview: ["", "Deltas and compression saved"],
  threads: ["/threads", "Cobalt prices, weekly"],
  thread: [`/threads/${ids.forked}`, "Waiting for you"],
  "thread-state": [`/threads/${ids.report}`, "Demand is rising"],
  "thread-failed": [`/threads/${ids.failed}?tab=runs`, "See the run"],
  "thread-details": [`/threads/${ids.report}?tab=details`, "Without deltas"],
  inbox: ["/inbox", "Publish this report?"],
  playground: [`/playground?assistant=support&thread=${ids.forked}`, "Waiting for you"],
  "playground-form": ["/playground?assistant=research", "What to find out"],
  runs: ["/runs", "PermissionError"],
  run: [`/runs/${ids.failedRun}`, "in search"],
  "run-retried": [`/runs/${ids.retriedRun}`, "Lost"],
  assistants: ["/assistants", "Support, Europe"],
  assistant: [`/assistants/${ids.assistant}`, "All its settings"],
  crons: ["/crons", "Every 6 hours"],
  cron: [`/crons/${ids.cron}`, "07:30:00 CET"],
  store: ["/store?namespace=users.ada", "cracked shade"],
};
