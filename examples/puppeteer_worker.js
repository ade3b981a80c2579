// Places one order with Puppeteer, and marks its progress over CDP.
//
// profilelease run shop-1 --task order-1042 -- node examples/puppeteer_worker.js http://127.0.0.1:8000

import puppeteer from "puppeteer-core";

const shopUrl = process.argv[2];
const browser = await puppeteer.connect({ browserWSEndpoint: process.env.PROFILELEASE_CDP_URL });
const page = await browser.newPage();
const cdp = await page.createCDPSession();
const lease = await cdp.send("ProfileLease.getLease");

const submit = () => Promise.all([page.waitForNavigation(), page.click("button")]);

if (lease.resume === null) {
  await page.goto(`${shopUrl}/cart`);
  await submit();
  await cdp.send("ProfileLease.checkpoint", { name: "cart-filled", data: { items: 1 } });
}

if (!lease.finished.includes("checkout")) {
  await page.goto(`${shopUrl}/checkout`);
  await page.type("[name=ref]", lease.task);
  await cdp.send("ProfileLease.beginStep", { name: "checkout", sensitive: true });
  await submit(); // if this throws, the step stays unfinished and a person decides
  await cdp.send("ProfileLease.endStep", { name: "checkout", ok: true });
}

await browser.disconnect(); // exit code 0 is what records the task as done
