// The web page, in Chromium, over a real lockkeeper and PostgreSQL.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";

import { startDemo, startLockkeeper } from "./stage.js";

let demo, browser;

before(async () => {
  demo = await startDemo();
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
});

after(() => Promise.all([browser?.close(), demo?.stop()]));

/** The test fails on a script error, a breach of the content security policy, or a request to another host. */
async function open(t, url) {
  const httpCredentials = { username: demo.user, password: demo.password };
  const page = await browser.newPage({ httpCredentials, viewport: { width: 1360, height: 860 } });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  await see(page, "#contact", "Live");
  return page;
}

const see = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const lock = (client, name) => client.query("select pg_advisory_lock(hashtext($1))", [name]);
const queue = (client, name) => void lock(client, name).catch(() => {});
const background = (page) => page.evaluate(() => getComputedStyle(document.body).backgroundColor);

async function picture(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`) });
}

test("the address that the demo prints shows the demo's lock", async (t) => {
  const page = await open(t, demo.url);
  await see(page, ".lock", /nightly-report.*worker-2/);
});

test("a lock appears with its queue, passes to the next in line, and goes", async (t) => {
  const proxy = await startLockkeeper(t, demo);
  const page = await open(t, proxy.url);
  await see(page, "#problems", "cannot show the locks of shop");
  const [first, second] = [await proxy.client("first"), await proxy.client("second")];
  await see(page, "#locks", "No advisory lock is held");
  await picture(page, "none");
  await lock(first, "report");
  const waiting = lock(second, "report");
  await see(page, ".party.waiting", /waits #1.*second.*behind pid/);
  await see(page, ".party.held", "first");
  assert.equal(await page.title(), "1 waiting · lockkeeper");
  await first.end();
  await waiting;
  await see(page, ".party.held", "second");
  await see(page, ".event", /abandoned.*report/);
  await second.query("select pg_advisory_unlock_all()");
  await see(page, "#locks", "No advisory lock is held");
});

test("among 2,000 locks the contended one is first, and any can be found", async (t) => {
  const proxy = await startLockkeeper(t, demo);
  const bulk = await proxy.client("importer");
  await bulk.query("select count(pg_advisory_lock(n)) from generate_series(700001, 701999) n");
  await lock(await proxy.client("migrator"), "schema");
  for (let n = 0; n < 7; n++) queue(await proxy.client(`web-${n}`), "schema");
  const page = await open(t, proxy.url);
  await see(page, ".lock:first-child", /schema.*7 waiting/);
  await see(page, "#lock-count", "2,000");
  await picture(page, "many");
  await page.getByRole("button", { name: "Show 3 more" }).click();
  await see(page, ".party", "waits #7");
  await page.locator("#locks .more button").click();
  assert.equal(await page.locator(".lock").count(), 100);
  await page.getByRole("searchbox").fill("IMPORTER 701234");
  assert.deepEqual(await page.locator(".lock h3").allTextContents(), ["key 701234"]);
  await page.getByRole("checkbox").check();
  await see(page, "#locks", "No lock matches");
  await page.getByRole("searchbox").fill("");
  assert.deepEqual(await page.locator(".lock h3").allTextContents(), ["schema"]);
});

test("names and queries stay text, and a selection outlives updates", async (t) => {
  const proxy = await startLockkeeper(t, demo);
  const markup = "<img src=x><b>bold</b>";
  const client = await proxy.client(markup);
  await client.query(`select pg_advisory_lock(hashtext('${markup}${"x".repeat(300)}'))`);
  const page = await open(t, proxy.url);
  for (const selector of [".lock h3", ".party code", ".party span[title]"]) await see(page, selector, markup);
  assert.equal(await page.locator("main img, main b").count(), 0);
  await page.locator(".party code").selectText();
  const age = page.locator(".party > :nth-child(2)");
  await age.filter({ hasNotText: await age.textContent() }).waitFor();
  assert.match(await page.evaluate(() => getSelection().toString()), /^select pg_advisory_lock/);
  await page.setViewportSize({ width: 390, height: 800 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
  await picture(page, "narrow");
});

test("it says when lockkeeper is paused or gone, and recovers", async (t) => {
  const proxy = await startLockkeeper(t, demo);
  const page = await open(t, proxy.url);
  proxy.signal("SIGUSR1");
  await see(page, "#notices", "paused");
  await proxy.kill();
  await see(page, "#notices", "Lost contact");
  await picture(page, "lost");
  await proxy.restart();
  await see(page, "#contact", "Live");
  assert.equal(await page.locator(".notice").count(), 0);
});

test("long holds and outside holders are marked, in light and in dark", async (t) => {
  const proxy = await startLockkeeper(t, demo, "lock_hold_warning = 1");
  await lock(await proxy.client("cron"), "invoices");
  await (await proxy.direct("psql")).query("select pg_advisory_lock_shared(4, 2)");
  const page = await open(t, proxy.url);
  await see(page, ".lock.long:first-child", /invoices.*long hold/);
  await see(page, ".lock", /4,2.*psql \(outside this lockkeeper\).*shared/);
  await see(page, ".pool", "1 pinned");
  const light = await background(page);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(page), light);
  await picture(page, "dark");
});
