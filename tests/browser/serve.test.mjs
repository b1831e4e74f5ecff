// The page of `ttft serve` in Chromium. It needs a release build, `chromium` on PATH and playwright-core: see .ci/run.
// Screenshots go to target/browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { createRequire } from "node:module";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";

const target = fileURLToPath(new URL("../../target/", import.meta.url));
const { chromium } = createRequire(`${target}browser/`)("playwright-core");
const binary = process.env.TTFT ?? `${target}debug/ttft`;
mkdirSync(`${target}browser`, { recursive: true });

const server = spawn(binary, ["serve", "--port", "0", "--json"]);
const { url } = JSON.parse(await once(server.stdout, "data"));
const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
});
after(async () => {
  await browser.close();
  server.kill();
});

async function open(width, height) {
  const page = await browser.newPage({ viewport: { width, height } });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(`it asked for ${request.url()}`));
  await page.goto(url);
  const settled = () => page.waitForSelector('#results[aria-busy="false"]', { state: "attached" });
  await settled();
  const tile = (name) => page.locator("#figures div", { hasText: name }).locator("dd").allTextContents();
  return { page, faults, settled, tile };
}

test("hiding the reasoning moves the figures, and the setting before is pinned", async () => {
  const { page, faults, settled, tile } = await open(1280, 900);
  const [streamed] = await tile("ttft p95");
  await page.getByLabel("hidden", { exact: true }).check();
  await settled();
  const [hidden, was] = await tile("ttft p95");
  assert.match(streamed, / ms$/);
  assert.match(hidden, / s$/);
  assert.equal(was, `was ${streamed}`);
  assert.match(await page.textContent("#why"), /reasoning/);
  assert.match(await page.textContent("#pinned"), /policy stream/);
  assert.equal(await page.locator("#distribution .pinned").count(), 1);
  await page.screenshot({ path: `${target}browser/desktop.png`, fullPage: true });

  await page.getByText("This setting as a scenario").click();
  const [download] = await Promise.all([page.waitForEvent("download"), page.click("#save")]);
  await download.saveAs(`${target}browser/setting.toml`);
  const run = execFileSync(binary, ["run", `${target}browser/setting.toml`, "--no-plots", "--out", `${target}browser/run`], { encoding: "utf8" });
  assert.ok(run.includes(hidden), `${hidden} is not in\n${run}`);
  assert.deepEqual(faults, []);
});

test("a drag ends on its last value, and pins the setting before it", async () => {
  const { page, faults, settled, tile } = await open(1280, 900);
  const [before] = await tile("fleet's load");
  const box = await page.locator("#replicas").boundingBox();
  await page.mouse.move(box.x + 0.2 * box.width, box.y + box.height / 2);
  await page.mouse.down();
  await page.mouse.move(box.x - 20, box.y + box.height / 2, { steps: 8 });
  await page.mouse.up();
  await settled();
  const [now, was] = await tile("fleet's load");
  assert.equal(await page.textContent("#replicas-value"), "1");
  assert.equal(was, `was ${before}`);
  assert.ok(Math.abs(parseInt(now) - 4 * parseInt(before)) <= 3, `${now} is not four times ${before}`);
  assert.deepEqual(faults, []);
});

test("every control can be worked by keyboard", async () => {
  const { page, faults, settled } = await open(1280, 900);
  const keys = { load: "ArrowRight", concurrency: "ArrowLeft", prompt: "ArrowRight", reasoning: "ArrowLeft", cache: "ArrowRight", replicas: "ArrowRight", policy: "ArrowRight" };
  await page.keyboard.press("Tab");
  for (const [control, key] of Object.entries(keys)) {
    const before = await page.textContent("#toml");
    await page.keyboard.press("Tab");
    assert.equal(await page.evaluate(() => document.activeElement.id || document.activeElement.name), control);
    await page.keyboard.press(key);
    await settled();
    assert.notEqual(await page.textContent("#toml"), before, control);
  }
  await page.focus("#entry");
  await page.keyboard.press("End");
  await settled();
  assert.doesNotMatch(await page.textContent("#question"), /hide or stream/);
  assert.deepEqual(faults, []);
});

test("a phone needs no scrolling sideways", async () => {
  const { page, faults, settled } = await open(375, 720);
  await page.getByLabel("hidden", { exact: true }).check();
  await settled();
  await page.getByText("This setting as a scenario").click();
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375);
  await page.evaluate(() => scrollTo(0, 0));
  await page.screenshot({ path: `${target}browser/phone.png`, fullPage: true });
  assert.deepEqual(faults, []);
});

test("a window narrower than the pictures' margins draws no broken shape", async () => {
  const { page, faults } = await open(100, 720);
  const widths = await page.locator("#parts > svg rect").evaluateAll((bars) => bars.map((bar) => Number(bar.getAttribute("width"))));
  assert.ok(widths.length > 0 && widths.every((width) => width > 0), String(widths));
  assert.deepEqual(faults, []);
});
