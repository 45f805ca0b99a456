import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { after, before, test } from "node:test";

import { api, assertAccessible, launch, newTab, settings, VIEWS } from "./browser.js";

const { ids } = settings;
let browser, page;

before(async () => {
  browser = await launch();
  page = await newTab(browser);
});
after(() => browser.close());

/** Chromium logs each refused request as an error, so a test names the refusals that it provokes. */
function scenario(name, steps, refusal) {
  test(name, async () => {
    page.problems.length = 0;
    await steps();
    assert.deepEqual(
      page.problems.filter((problem) => !refusal?.test(problem)),
      [],
    );
  });
}

async function threadAfter(assistant_id, input, options) {
  const { thread_id } = await api("POST", "/threads", {});
  await api("POST", `/threads/${thread_id}/runs/wait`, { assistant_id, input, ...options });
  return thread_id;
}

const chat = (content, options) => threadAfter("support", { messages: [{ role: "user", content }] }, options);
const valuesOf = async (thread) => (await api("GET", `/threads/${thread}/state`)).values;
const shownId = () => new URL(page.url()).pathname.split("/").at(-1);
const conversation = () => page.getByRole("region", { name: "Conversation" });
const step = (text) => page.getByRole("option").filter({ hasText: text }).first();
const status = (text) => page.locator(".view-title").getByText(text, { exact: true }).waitFor();

scenario("every view has a URL, fits a narrow window and is accessible", async () => {
  await page.open("");
  for (const [index, [path, text]] of Object.values(VIEWS).entries()) {
    await page.emulateMedia({ colorScheme: index % 2 ? "dark" : "light" });
    await page.evaluate((url) => history.pushState(null, "", url), `/console${path}`);
    await page.sees(text);
    await assertAccessible(page);
    await page.setViewportSize({ width: 380, height: 700 });
    await page.waitForFunction(() => document.documentElement.scrollWidth <= innerWidth);
    await page.setViewportSize({ width: 1440, height: 900 });
  }
});

scenario("chat and approve in the playground", async () => {
  await page.open("/playground?assistant=support");
  await page.getByLabel("Durability").selectOption("sync");
  await page.getByLabel("Message").fill("Where is order 1002?");
  await page.keyboard.press("Enter");
  await page.sees("[scripted model] Order 1002, a pair of boots", conversation());
  await page.locator(".node[data-state=done]", { hasText: "tools" }).waitFor();
  await page.getByLabel("Message").fill("Refund order 1001");
  await page.button("Send").click();
  await page.locator(".node[data-state=paused]").waitFor();
  await page.button("Approve").click();
  await page.sees("[scripted model] Refunded $39", conversation());
  await assertAccessible(page);
  const runs = await api("GET", `/threads/${new URL(page.url()).searchParams.get("thread")}/runs`);
  assert.deepEqual(
    runs.map((run) => run.kwargs.durability),
    ["sync", "sync", "sync"],
  );
});

scenario("tokens show, and their node is lit, before the step has ended", async () => {
  await page.open("/playground?assistant=slow_talker");
  await page.getByLabel("Message").fill(`${tmpdir()}/go-on`);
  await page.button("Send").click();
  await page.sees("one word at a time", conversation());
  await page.locator(".node[data-state=running]", { hasText: "speak" }).waitFor();
  writeFileSync(`${tmpdir()}/go-on`, "");
  await page.locator(".node[data-state=done]", { hasText: "speak" }).waitFor();
  await page.button("Stop").waitFor({ state: "hidden" });
  assert.equal(await conversation().getByText("one word at a time").count(), 1);

  await page.getByLabel("Message").fill(`${tmpdir()}/never`);
  await page.button("Send").click();
  await page.locator(".node[data-state=running]").waitFor();
  await page.button("Stop").click();
  await page.button("Stop").waitFor({ state: "hidden" });
  await page.getByRole("link", { name: "Open the run" }).click();
  await status("Interrupted");
});

scenario("a form fills in a graph's input, and a question is answered", async () => {
  await page.open("/playground?assistant=research");
  await page.getByLabel("topic").fill("tin");
  await page.getByLabel("sources").fill("3");
  await page.getByLabel("review").selectOption("true");
  await page.button("Run").click();
  await page.locator(".node[data-state=done]", { hasText: "write › compose" }).waitFor();
  await page.button("Answer").click();
  await page.dialog().getByRole("textbox").fill("after the markets close");
  await page.confirm("Send");
  await page.sees('"after the markets close"');
  await page.getByRole("link", { name: "Open the thread" }).click();
  await step("search ×3").waitFor();
  await step("write").click();
  await page.button("Open the subgraph write").click();
  await step("compose").waitFor();
  await page.sees("Demand is rising", page.locator(".diff"));
});

scenario("the inbox approves, edits and rejects calls, with the run's own settings", async () => {
  const thread = await chat("Refund 1001, 1002 and 1003", { context: { region: "EU" } });
  await page.open("/inbox");
  const card = page.getByRole("article", { name: "Refund 1001, 1002 and 1003" });
  await page.button("Reject", card).nth(0).click();
  await page.confirm("Reject");
  await page.button("Approve", card).nth(1).click();
  await page.button("Edit", card).nth(2).click();
  await page.dialog().getByLabel("Arguments").fill("{order_id: 1001}");
  await page.button("Approve with these").click();
  await page.sees("Arguments is not valid JSON");
  await assertAccessible(page);
  await page.dialog().getByLabel("Arguments").fill('{"order_id": 1001}');
  await page.confirm("Approve with these");
  await card.waitFor({ state: "hidden" });

  const [run] = await api("GET", `/threads/${thread}/runs`);
  const { messages } = await api("GET", `/threads/${thread}/runs/${run.run_id}/join`);
  const results = messages.filter(({ type }) => type === "tool").map(({ content }) => JSON.stringify(content));
  assert.deepEqual(results.map((text) => text.match(/rejected|Refunded \$\d+/)[0]).sort(), [
    "Refunded $120",
    "Refunded $39",
    "rejected",
  ]);
  assert.deepEqual(run.kwargs.context, { region: "EU" });
});

scenario("each kind of question gets its own form of answer", async () => {
  const args = { order_id: 1002 };
  const answer = async (thread, button, [label, text], confirm) => {
    await page.open(`/threads/${thread}`);
    await page.button(button).click();
    if (label) await page.dialog().getByLabel(label).fill(text);
    await page.confirm(confirm);
    await status("Idle");
    return valuesOf(thread);
  };
  const edit = (thread) => answer(thread, "Edit", ["Arguments", JSON.stringify(args)], "Approve with these");
  const asking = (asked) => threadAfter("asker", { asked });

  const perCall = await threadAfter("careful", { messages: [{ role: "user", content: "Refund 1001" }] });
  await page.open(`/threads/${perCall}`);
  await page.button("Respond").waitFor();
  assert.deepEqual(await page.locator(".questions .button span").allTextContents(), ["Edit", "Respond"]);
  assert.match((await edit(perCall)).messages.at(-1).content, /Refunded \$120/);

  const inJavaScript = await asking({
    actionRequests: [{ name: "refund", args: {} }],
    reviewConfigs: [{ actionName: "refund", allowedDecisions: ["edit"] }],
  });
  assert.deepEqual((await edit(inJavaScript)).answer, {
    decisions: [{ type: "edit", editedAction: { name: "refund", args } }],
  });
  const humanInterrupt = await asking([
    { action_request: { action: "refund", args: {} }, config: { allow_edit: true } },
  ]);
  assert.deepEqual((await edit(humanInterrupt)).answer, [{ type: "edit", args: { action: "refund", args } }]);
  assert.equal((await answer(await asking("Go on?"), "Reject", [], "Reject")).answer, false);
  assert.equal((await answer(await asking("What next?"), "Answer", ["topic", "tin"], "Send")).answer.topic, "tin");
});

scenario("going on from a breakpoint stops at the run's next one", async () => {
  const thread = await threadAfter("research", { topic: "tin" }, { interrupt_before: ["search", "write", "review"] });
  await page.open(`/threads/${thread}`);
  await page.button("Continue").click();
  await page.locator("dt:text-is('Next') + dd", { hasText: "write" }).waitFor();
  await status("Interrupted");
  await page.button("Playground").click();
  await page.sees("Open the thread");
  await page.button("Continue").click();
  await page.sees("Demand is rising");
  await page.button("Continue").waitFor();
  await page.reload();
  await page.locator(".node[data-state=paused]", { hasText: "review" }).waitFor();
});

scenario("fork by editing an earlier checkpoint and running from it", async () => {
  const thread = await chat("Where is order 1001?");
  await page.open(`/threads/${thread}`);
  await step("Start").click();
  await page.sees("At an earlier checkpoint");
  await page.sees("Where is order 1001?", page.locator(".diff-line[data-kind=added]"));
  await page.button("Edit this message").click();
  await page.dialog().getByLabel("Text").fill("Where is order 1002?");
  await page.confirm("Save as a new checkpoint");
  await step("State edited").getByText("Head").waitFor();
  await page.button("Run from here").click();
  await page.confirm("Run");
  await page.sees("[scripted model] Order 1002, a pair of boots", conversation());
  await status("Idle");

  await page.locator("[role=option][data-current=false]").first().click();
  await page.sees("[scripted model] Order 1001, a desk lamp", conversation());
  await page.button("Restore").click();
  await page.confirm("Restore");
  assert.match((await valuesOf(thread)).messages.at(-1).content, /desk lamp/);
});

scenario("verify and restore a damaged thread", async () => {
  await page.open(`/threads/${ids.damaged}`);
  await step("Damaged").waitFor();
  await page.sees("This thread is damaged");
  await page.button("Verify").click();
  await page.sees("1 record damaged or missing");
  await assertAccessible(page);
  await page.button("Restore", page.dialog()).click();
  // The restored state comes while the timeline still has the damaged checkpoint as its head.
  const restored = page.button("Continue").waitFor({ state: "attached" });
  await page.route("**/timeline?*", (route) => restored.then(() => route.continue()));
  await page.confirm("Restore");
  await page.sees("Intact, apart from 1 damaged record that a restore has set aside");
  await page.unrouteAll({ behavior: "wait" });
  await page.confirm("Done");
  await page.button("Continue").click();
  await status("Idle");
  await page.sees("[scripted model] Order 1002, a pair of boots", conversation());
  await step("Damaged").waitFor();
});

scenario("edit, copy, export, expire, delete and import a thread", async () => {
  const thread = await threadAfter("research", { topic: "zinc" });
  await page.open(`/threads/${thread}`);
  await page.button("Edit state").click();
  await page.dialog().getByLabel("Update").fill('{"topic": "lead"}');
  await page.confirm("Save as a new checkpoint");
  await page.sees('"zinc"', page.locator(".diff-line[data-kind=removed]"));
  await page.button("Copy the thread").click();
  await page.confirm("Copy");
  const copy = shownId();
  assert.notEqual(copy, thread);

  await page.button("Set a TTL").click();
  await page.getByLabel("After").fill("2");
  await page.confirm("Set the TTL");
  assert.equal((await api("GET", `/threads/${copy}?include=ttl`)).ttl.ttl_minutes, 2 * 24 * 60);
  await page.button("Export the thread").click();
  const [download] = await Promise.all([page.waitForEvent("download"), page.confirm("Download")]);

  await page.button("Delete the thread").click();
  await page.keyboard.press("Escape");
  assert.equal(await api("POST", "/threads/count", { ids: [copy] }), 1);
  await page.button("Delete the thread").click();
  await page.confirm("Delete");
  assert.equal(await api("POST", "/threads/count", { ids: [copy] }), 0);

  await page.button("Import").click();
  await page.getByLabel("Archive").setInputFiles(await download.path());
  await page.getByLabel("Give it a new id").check();
  await page.confirm("Import");
  assert.notEqual(shownId(), copy);
  assert.equal((await valuesOf(shownId())).topic, "lead");
});

scenario("find a thread and walk its timeline with the keyboard alone", async () => {
  await page.open("");
  await page.settled();
  await page.keyboard.type("gt");
  await page.sees("Do you deliver on Sundays?");
  for (const search of ["sundays DELIVER", "user=shopper-1", 'values.topic="cobalt prices"']) {
    await page.keyboard.press("/");
    await page.keyboard.press("ControlOrMeta+a");
    await page.keyboard.type(`${search}\n`);
    await page.getByRole("searchbox").blur();
    await page
      .locator("tbody:has(tr:only-child)")
      .getByText({ s: "Sundays", u: "shipped", v: "Cobalt" }[search[0]])
      .waitFor();
  }
  await page.getByRole("link", { name: "Cobalt prices, weekly" }).press("Enter");
  await page.getByRole("listbox").press("ArrowDown");
  await page.keyboard.press("ArrowDown");
  await page.sees("filings", page.locator(".diff"));
  await page.getByRole("option", { selected: true, name: /search ×3/ }).waitFor();
});

scenario("cancel a run from the list", async () => {
  const { thread_id } = await api("POST", "/threads", {});
  const later = { assistant_id: "research", input: { topic: "later" }, after_seconds: 3600 };
  const { run_id } = await api("POST", `/threads/${thread_id}/runs`, later);
  await page.open("/runs?status=pending");
  await page.button("Cancel").click();
  await page.confirm("Cancel the run");
  await page.sees("No runs here");
  assert.equal((await api("GET", `/threads/${thread_id}/runs/${run_id}`)).status, "interrupted");
});

scenario("compare an assistant's versions, and roll back", async () => {
  await page.open(`/assistants/${ids.assistant}`);
  await page.getByRole("link", { name: "Version 2" }).click();
  await page.sees('"tone": "formal"', page.locator(".diff-line[data-kind=removed]"));
  await page.button("Roll back to this").click();
  await page.confirm("Make it current");
  await page.getByRole("row", { name: /Version 2 Current/ }).waitFor();
  await page.button("Edit").click();
  await page.getByLabel("Name").fill("Support, Nordics");
  await page.confirm("Save as a new version");
  const { version, name, context } = await api("GET", `/assistants/${ids.assistant}`);
  assert.deepEqual(
    [version, name, context],
    [4, "Support, Nordics", { model: "small", tone: "warm", refund_limit: 50 }],
  );
});

scenario("create a cron, and pause it", async () => {
  await page.open("/crons");
  await page.button("New cron").click();
  await page.getByLabel("Assistant").selectOption({ label: "research" });
  await page.getByLabel("Schedule").fill("15 4 29 2 *");
  await page.getByLabel("Time zone").fill("Asia/Tokyo");
  await page.getByLabel("Input").fill('{"topic": "leap days"}');
  await page.sees("At 04:15, on day 29 of the month, only in February");
  await page.sees(/29 February \d+ at 04:15:00 GMT\+9/);
  await assertAccessible(page);
  await page.confirm("Create");
  await page.button("Pause").click();
  await status("Paused");
  const { schedule, timezone, enabled, payload } = await api("GET", `/runs/crons/${shownId()}`);
  assert.deepEqual(
    [schedule, timezone, enabled, payload.input],
    ["15 4 29 2 *", "Asia/Tokyo", false, { topic: "leap days" }],
  );
});

scenario("edit a store item, and keep its large integer", async () => {
  await page.open("/store");
  for (const name of ["users", "grace"]) await page.getByRole("link", { name, exact: true }).click();
  await page.locator("tbody tr:only-child").click();
  const value = page.getByLabel("Value");
  await value.fill((await value.inputValue()).replace("sms", "post"));
  await assertAccessible(page);
  await page.confirm("Save");
  await page.sees('channel: "post"');
  const stored = await fetch(`${settings.url}/store/items?namespace=users.grace.preferences&key=contact`);
  assert.match(await stored.text(), /"channel":"post","language":"fr","account":9223372036854775807}/);
});

scenario(
  "an edit does not overwrite what another has written meanwhile",
  async () => {
    const item = { namespace: ["odd & rare"], key: "100%25/#?" };
    await api("PUT", "/store/items", { ...item, value: { by: "first" } });
    await page.open("/store");
    await page.getByRole("link", { name: item.key }).click();
    await page.getByLabel("Value").fill('{"by": "the console"}');
    await api("PUT", "/store/items", { ...item, value: { by: "another" } });
    await page.button("Save").click();
    await page.sees("The item has changed since you opened it");
    await page.reload();
    assert.match(await page.getByLabel("Value").inputValue(), /another/);
    await page.button("Delete").click();
    await page.confirm("Delete");
    await page.getByRole("link", { name: item.key }).waitFor({ state: "hidden" });
  },
  /status of 412/,
);

scenario("HTML in a message is shown, and does not run", async () => {
  const html = '<img src="x" onerror="window.ran = true"><script>window.ran = true</script>';
  const links = "[link](javascript:window.ran=true) ![picture](https://shop.example/pixel.png) **bold**";
  const thread = await chat(`${html}\n\n${links}`);
  await page.open("/threads");
  await page.getByRole("link", { name: html }).click();
  await page.sees(html, conversation());
  await conversation().locator("strong", { hasText: "bold" }).waitFor();
  await conversation().getByText("link").click();
  assert.equal(shownId(), thread);
  assert.equal(await page.locator("main").locator("img, script, a[href^=javascript]").count(), 0);
  assert.equal(await page.evaluate(() => window.ran), undefined);
});

scenario("a long thread opens with two states, and draws only what is in view", async () => {
  const asked = [];
  const note = (request) =>
    request.resourceType() === "fetch" && asked.push(new URL(request.url()).pathname.split(ids.long)[1]);
  const statesRead = () => asked.filter((path) => path !== undefined && path !== "/timeline").sort();
  page.on("request", note);
  await page.open(`/threads/${ids.long}`);
  await page.sees("Where is order 200?", conversation());
  await page.sees(/^1,000\+? checkpoints/);
  await page.settled();
  await conversation().press("Home");
  await page.sees("Where is order 1?", conversation());
  await page.getByRole("listbox").evaluate((list) => list.scrollTo(0, list.scrollHeight));
  await step("Input").waitFor();
  page.off("request", note);
  assert.deepEqual(statesRead(), ["/state", "/state/checkpoint"]);
  assert.ok((await page.getByRole("article").count()) < 30);
  assert.ok((await page.getByRole("option").count()) < 50);
});
