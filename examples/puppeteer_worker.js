// Places one order with Puppeteer, and marks its progress over CDP.
//
// profilelease run shop-1 --task order-1042 -- node examples/puppeteer_worker.js http://127.0.0.1:8000

import puppeteer from "puppeteer-core";

const shopUrl = process.argv[2];
const browser = await puppeteer.connect({ browserWSEndpoint: process.env.PROFILELEASE_CDP_URL });
const page = await browser.newPage();
const cdp = await page.createCDPSession();
const mark = (name, params) => cdp.send(`ProfileLease.${name}`, params);
const lease = await mark("getLease");

const submit = () => Promise.all([page.waitForNavigation(), page.click("button")]);

async function orderExists() {
  await page.goto(`${shopUrl}/orders`);
  await page.waitForSelector("#account"); // a guest sees no order either
  return (await page.$$eval("td", (cells) => cells.map((cell) => cell.innerText))).includes(lease.task);
}

if (lease.doubt) await mark("resolve", { went_through: await orderExists() }); // with --verify-after

if (lease.resume === null) {
  await page.goto(`${shopUrl}/cart`);
  await submit();
  await mark("checkpoint", { name: "cart-filled", data: { items: 1 } });
}

if (!(await mark("getLease")).finished.includes("checkout")) {
  await page.goto(`${shopUrl}/checkout`);
  await page.type("[name=ref]", lease.task);
  await mark("beginStep", { name: "checkout", sensitive: true });
  await submit();
  await mark("waitForWrites"); // so that the look cannot cancel the payment
  await mark("endStep", { name: "checkout", confirmed: await orderExists() }); // throws if there is none
}

await browser.disconnect(); // exit code 0 is what records the task as done
