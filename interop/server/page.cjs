// Uses every button of the live page in headless Chromium, and leaves screenshots in OUT.
const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const { LINK, OUT, CHROMIUM = "/usr/bin/chromium" } = process.env;
const [site, token] = LINK.split("#token=");

(async () => {
  const browser = await chromium.launch({ executablePath: CHROMIUM });
  const page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => /Content Security Policy/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => request.url().includes(token) && faults.push("the token was in an address"));
  const shoot = (name) => page.screenshot({ path: `${OUT}/${name}.png` });
  const see = (text) => page.getByText(text).first().waitFor();
  const click = (name) => page.getByRole("button", { name, exact: true }).first().click();
  const inTrash = () => page.locator("[data-restore]").count();

  await page.goto(site);
  await page.getByLabel("Token").fill("not the token");
  await click("Open");
  await see("That token is not this server's");
  await shoot("locked");

  await page.goto(LINK);
  await see("Turn on automatic cleanup?");
  assert.equal(page.url(), site);
  await shoot("plan");

  await page.locator("#sessions tbody button").first().click();
  await see("Rules, in order");
  assert.equal((await page.locator("#banner").boundingBox()).y, 0);
  await shoot("explanation");
  await click("Close");

  await click("Apply this plan…");
  await shoot("confirmation");
  await click("Cancel");
  await page.reload();
  await see("The trash is empty.");
  await click("Apply this plan…");
  await click("Apply");
  await see(/^Applied: /);
  await shoot("applied");

  const trashed = await inTrash();
  await page.locator("#trash").scrollIntoViewIfNeeded();
  await shoot("trash");
  await click("Restore");
  await see(/^Restored /);
  assert.equal(await inTrash(), trashed - 1);

  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 390, height: 800 });
  await shoot("narrow");
  await click("Yes…");
  await see("every day without asking");
  await click("Apply");
  await see("automatic cleanup is on");
  assert.equal(await page.locator("#banner").count(), 0);

  assert.deepEqual(faults, []);
  await browser.close();
  console.log(`The page works. Screenshots are in ${OUT}`);
})();
