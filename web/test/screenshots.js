// Saves each view in both themes and in a narrow window, into the folder that is named.
import { launch, newTab, VIEWS } from "./browser.js";

const LOOKS = {
  light: { colorScheme: "light" },
  dark: { colorScheme: "dark" },
  narrow: { colorScheme: "light", viewport: { width: 400, height: 800 } },
};

const browser = await launch();
try {
  for (const [look, options] of Object.entries(LOOKS)) {
    const page = await newTab(browser, options);
    for (const [name, [path]] of Object.entries(VIEWS)) {
      await page.open(path);
      await page.waitForLoadState("networkidle");
      await page.settled();
      await page.screenshot({ path: `${process.argv[2]}/${name}-${look}.png`, fullPage: true });
    }
    if (page.problems.length > 0) throw new Error(page.problems.join("\n"));
  }
} finally {
  await browser.close();
}
