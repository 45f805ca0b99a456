// Prints the timings that bench/test_console_speed.py reports, in milliseconds.
import { launch, newTab, settings } from "./browser.js";

const OPENINGS = 7;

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

/** Runs in the page. It scrolls by so many pixels in each frame, and returns how long the frames took. */
async function scroll(element, pixels) {
  const frames = [];
  for (let last = await new Promise(requestAnimationFrame); frames.length < 300;) {
    element.scrollBy(0, pixels);
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - last);
    last = now;
  }
  return frames;
}

const browser = await launch();
try {
  const opening = [];
  let page;
  while (opening.length < OPENINGS) {
    await page?.close();
    // Each tab has an empty cache.
    page = await newTab(browser);
    await page.addInitScript(noteOpening);
    await page.open(`/threads/${settings.ids.long}`);
    opening.push(await (await page.waitForFunction(() => window.opened, null, { polling: 200 })).jsonValue());
    await page.settled();
  }
  console.log(
    JSON.stringify({
      opening,
      "a frame of the conversation": await page.locator(".conversation").evaluate(scroll, -60),
      "a frame of the timeline": await page.getByRole("listbox").evaluate(scroll, 60),
    }),
  );
} finally {
  await browser.close();
}
