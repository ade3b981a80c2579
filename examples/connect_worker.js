// Places one order with Playwright for Node, on a machine that has only a server's address and a token.
//
// node examples/connect_worker.js http://127.0.0.1:8000 shop-1 order-1042

import { chromium } from "playwright-core";

const [shopUrl, profile, task] = process.argv.slice(2);
const { PROFILELEASE_SERVER: server, PROFILELEASE_ACCESS_TOKEN: token } = process.env;
if (!/^(https:|http:\/\/(localhost|127\.0\.0\.1)(:|$))/.test(server)) throw new Error("The token needs https://");

// The lease starts with this connection. A task that is done, or in review, is refused here.
const query = new URLSearchParams({ profile, task, wait: 60, verify_after: 30 });
const browser = await chromium.connectOverCDP(`${server.replace(/^http/, "ws")}/connect?${query}`, {
  headers: { Authorization: `Bearer ${token}` },
  timeout: 120_000,
});
const cdp = await browser.newBrowserCDPSession();
const mark = (name, params) => cdp.send(`ProfileLease.${name}`, params);
const page = await browser.contexts()[0].newPage();

async function orderExists() {
  await page.goto(`${shopUrl}/orders`);
  await page.getByText("Logged in as").waitFor(); // a guest sees no order either
  return (await page.getByRole("cell", { name: task, exact: true }).count()) > 0;
}

if ((await mark("getLease")).doubt) await mark("resolve", { went_through: await orderExists() });

if (!(await mark("getLease")).finished.includes("checkout")) {
  await page.goto(`${shopUrl}/checkout`);
  await page.getByLabel("Your reference").fill(task);
  await mark("beginStep", { name: "checkout", sensitive: true });
  await page.getByRole("button", { name: "Pay now" }).click();
  await page.waitForURL("**/orders");
  await mark("waitForWrites"); // so that the look cannot cancel the payment
  await mark("endStep", { name: "checkout", confirmed: await orderExists() }); // throws if there is none
}

await mark("finish"); // without it, the end of the connection counts as a crash
await browser.close();
