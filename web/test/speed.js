// Prints the timings that bench/test_console_speed.py reports, in milliseconds.
import assert from "node:assert/strict";

import { launch, newTab, settings } from "./browser.js";

const OPENINGS = 5;

/** Runs in the page. It notes when the last message and the timeline have both been drawn. */
function noteOpening() {
  const look = () => {
    const conversation = document.querySelector(".conversation")?.textContent ?? "";
    if (conversation.includes("order 200?") && document.querySelector("[role=option]"))
      window.opened = performance.now();
    else requestAnimationFrame(look);
  };
  look();
}

/** Runs in the page. From now on it notes how long each frame takes, and how far the rows move on the screen. */
function watchFrames(element) {
  const seen = { frames: [], moved: 0, isOver: false };
  const watch = async () => {
    for (let last = await new Promise(requestAnimationFrame); !seen.isOver;) {
      // Not scrollTop, which also changes as the rows above are measured.
      const rows = element.querySelectorAll(".virtual > *");
      const row = rows[Math.floor(rows.length / 2)];
      const before = row.getBoundingClientRect().top;
      const now = await new Promise(requestAnimationFrame);
      if (row.isConnected) seen.moved += row.getBoundingClientRect().top - before;
      seen.frames.push(now - last);
      last = now;
    }
  };
  void watch();
  return seen;
}

/** Scrolls with the wheel, up if the distance is positive, at 60 pixels a frame. */
async function scroll(session, locator, yDistance) {
  const { x, y, width, height } = await locator.boundingBox();
  const seen = await locator.evaluateHandle(watchFrames);
  const gesture = { x: x + width / 2, y: y + height / 2, yDistance, speed: 3600, gestureSourceType: "mouse" };
  await session.send("Input.synthesizeScrollGesture", gesture);
  return seen.evaluate((found) => Object.assign(found, { isOver: true }));
}

/** The processor time of the page's main thread, which depends less than the clock on what else the machine does. */
async function threadTime(session) {
  const { metrics } = await session.send("Performance.getMetrics");
  return 1000 * metrics.find(({ name }) => name === "TaskDuration").value;
}

const browser = await launch();
try {
  const measured = { opening: [], "opening, processor time": [] };
  let page, session, statesRead;
  while (measured.opening.length < OPENINGS) {
    await page?.close();
    // Each tab has an empty cache, and a new window that Chromium must first finish drawing.
    page = await newTab(browser);
    await page.waitForTimeout(2000);
    session = await page.context().newCDPSession(page);
    await session.send("Performance.enable", { timeDomain: "threadTicks" });
    statesRead = [];
    page.on("request", (request) => /\/(state|history)\b/.test(request.url()) && statesRead.push(request.url()));
    await page.addInitScript(noteOpening);
    await page.open(`/threads/${settings.ids.long}`);
    measured.opening.push(await (await page.waitForFunction(() => window.opened, null, { polling: 200 })).jsonValue());
    measured["opening, processor time"].push(await threadTime(session));
    await page.settled();
  }
  for (const [name, pixels] of [
    ["conversation", 18_000],
    ["timeline", -18_000],
  ]) {
    const before = await threadTime(session);
    const { frames, moved } = await scroll(session, page.locator(`.${name}`), pixels);
    assert.ok(Math.abs(moved / pixels - 1) < 0.05, `the ${name} moved by ${moved} pixels`);
    measured[`a frame of the ${name}`] = frames;
    measured[`a frame of the ${name}, mean processor time`] = [((await threadTime(session)) - before) / frames.length];
  }
  assert.equal(statesRead.length, 2, `opening and scrolling read ${statesRead.join(", ")}`);
  console.log(JSON.stringify(measured));
} finally {
  await browser.close();
}
