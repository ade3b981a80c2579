// Places one order with Puppeteer.
//
// profilelease run shop-1 --task order-1042 -- node examples/puppeteer_worker.js http://127.0.0.1:8000

import puppeteer from "puppeteer-core";
import { current } from "./profilelease.js";

const shopUrl = process.argv[2];
const browser = await puppeteer.connect({ browserWSEndpoint: process.env.PROFILELEASE_CDP_URL });

await current(await browser.target().createCDPSession(), async (lease) => {
  const page = await browser.newPage();
  const order = String(lease.task);
  const submit = () => Promise.all([page.waitForNavigation(), page.click("button")]);

  async function openCheckout() {
    await page.goto(`${shopUrl}/checkout`);
    await page.type("[name=ref]", order);
  }

  async function orderExists() {
    await page.goto(`${shopUrl}/orders`);
    await page.waitForSelector("#account"); // a guest sees no order either
    return (await page.$$eval("td", (cells) => cells.map((cell) => cell.innerText))).includes(order);
  }

  if (lease.resume === null) {
    await page.goto(`${shopUrl}/cart`);
    await submit();
    await lease.mark("checkpoint", { name: "cart-filled", data: { items: 1 } });
  }
  await lease.once("checkout", submit, { check: orderExists, prepare: openCheckout });
});

await browser.disconnect(); // exit code 0 is what records the task as done
