// Places one order with Playwright for Node, on a machine that has only a server's address and a token.
//
// node examples/playwright_worker.js http://127.0.0.1:8000 shop-1 order-1042

import { chromium } from "playwright-core";
import { acquire, LeaseError } from "./profilelease.js";

const [shopUrl, profile, task] = process.argv.slice(2);

try {
  await acquire({ profile, task, wait: 60, verify_after: 30 }, async (lease) => {
    const browser = await chromium.connectOverCDP(lease.cdpUrl, { timeout: 120_000 });
    const page = await browser.contexts()[0].newPage();

    async function openCheckout() {
      await page.goto(`${shopUrl}/checkout`);
      await page.getByLabel("Your reference").fill(task);
    }

    async function pay() {
      await page.getByRole("button", { name: "Pay now" }).click();
      await page.waitForURL("**/orders");
    }

    async function orderExists() {
      await page.goto(`${shopUrl}/orders`);
      await page.getByText("Logged in as").waitFor(); // a guest sees no order either
      return (await page.getByRole("cell", { name: task, exact: true }).count()) > 0;
    }

    await lease.once("checkout", pay, { check: orderExists, prepare: openCheckout });
  });
} catch (error) {
  if (!(error instanceof LeaseError && error.kind === "AlreadyDone")) throw error;
  console.log(error.message);
}
