"""examples/profilelease.js, with a server and under `run`."""

import json
import os
import subprocess

import pytest

from examples.shop import Response
from tests.support.clients.tools import EXAMPLES, finish, log_in, started, wait_for_request
from tests.support.needs import need, need_node_package
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE
from tests.support.product.workers import decided

pytestmark = pytest.mark.timeout(400)

START = """
import { acquire, current, Lease, LeaseError } from "./profilelease.js";
const [site, task] = process.argv.slice(1);
const kindOf = (promise) => promise.then(() => "done", (why) => why instanceof LeaseError ? why.kind : why.name);
const say = (...said) => console.log(`said ${JSON.stringify(said)}`);
"""
# Each gives `session` and `page`.
TOOLS = {
    "playwright-core": """
        const browser = await (await import("playwright-core")).chromium.connectOverCDP(cdpUrl, { timeout: 120_000 });
        const [session, page] = [await browser.newBrowserCDPSession(), await browser.contexts()[0].newPage()];
    """,
    "puppeteer-core": """
        const browser = await (await import("puppeteer-core")).connect({ browserWSEndpoint: cdpUrl });
        const [session, page] = [await browser.target().createCDPSession(), await browser.newPage()];
    """,
}


def node(script, *arguments):
    return [need("node"), "--input-type=module", "--eval", START + script, *arguments]


def said(*command, code=0):
    ended, output = finish(*command, cwd=EXAMPLES)
    assert ended == code, output
    return json.loads(next(line for line in output.splitlines() if line.startswith("said "))[5:])


def test_the_helper_and_its_examples_are_typed():
    compiler = need_node_package("typescript") / "bin/tsc"
    options = ["--noEmit", "--checkJs", "--strict", "--skipLibCheck", "--module", "nodenext"]
    code, output = finish(need("node"), compiler, *options, *EXAMPLES.glob("*.js"), cwd=EXAMPLES)
    assert code == 0, output


def test_only_work_that_returns_is_done_and_errors_have_their_kind(name):
    script = """
        const lease = (work, options) => kindOf(acquire({ profile: task, task, wait: 60, ...options }, work));
        const never = () => new Promise(() => {});
        let busy, early;
        say(
          await lease(async () => {}, { task: undefined }),
          await lease(async () => {}, { raed_only: true }),
          await lease(async () => { throw new RangeError("hunter2"); }),
          await lease(async (held) => { held.once("pay", never, { check: never }).catch(() => {}); }),
          await lease(async (held) => {
            early = await kindOf(held.once("pay", () => {}, { check: () => "yes" }));
            busy = await lease(async () => {}, { task: null, wait: 0 });
          }),
          early, busy,
          await lease(async () => {}),
        );
    """
    assert said(*node(script, "", name)) == [
        *("InvalidInput", "InvalidInput", "RangeError", "InvalidInput", "done"),
        *("InvalidInput", "Busy", "AlreadyDone"),
    ]
    assert "RangeError" in (trail := str(stores.trail(name)))
    assert "hunter2" not in trail


@pytest.mark.parametrize("tool", TOOLS)
def test_a_worker_that_is_killed_while_it_pays_orders_once(tool, name, shop):
    need_node_package(tool)
    script = f"""
        say(await kindOf(acquire({{ profile: task, task, wait: 100, grace: 1, verify_after: 0 }}, async (lease) => {{
          const {{ cdpUrl }} = lease;
          {TOOLS[tool]}
          page.setDefaultTimeout(120_000);
          await lease.once("pay", () => Promise.all([page.waitForNavigation(), page.click("button")]), {{
            prepare: () => page.goto(`${{site}}/checkout?ref=${{task}}`),
            check: async () => (await (await page.goto(`${{site}}/orders`)).text()).includes(task),
          }});
        }})));
    """
    log_in(shop.url, name)
    command = node(script, shop.url, name)
    with shop.holding("POST", "/checkout") as held, started(*command, cwd=EXAMPLES) as worker:
        wait_for_request(held, worker)
        worker.kill()
        assert decided(name).outcome == "manual_review"
    assert said(*command) == ["done"]
    assert [(order.account, order.ref) for order in shop.orders()] == [("ann", name)]
    assert stores.profile(name).state == "available"


@pytest.mark.parametrize("tool", TOOLS)
def test_under_run_an_error_that_is_caught_is_still_not_done(tool, name):
    need_node_package(tool)
    script = f"""
        const cdpUrl = process.env.PROFILELEASE_CDP_URL;
        {TOOLS[tool]}
        say(await kindOf(current(session, (lease) => lease.mark("checkpoint", {{ nmae: "half" }}))));
        process.exit(0);
    """
    assert said(*PROFILELEASE, "run", name, "--task", name, "--", *node(script), code=1) == ["InvalidInput"]
    assert decided(name).cause == "task_failed"


def test_a_request_is_sent_again_with_its_key_until_the_server_itself_answers(shop):
    done = {"error": "AlreadyDone", "message": "It is done.", "retryable": False}
    stopping = {"error": "Busy", "message": "It stops.", "retryable": True, "stopping": "a"}
    answers = [("<h1>Bad gateway", 502), ('{"error": "slow down"}', 429), (json.dumps(stopping), 503)]
    answers.append(("\n\n" + json.dumps(done), 200))
    shop.routes["POST", "/api/v1/leases"] = lambda request: Response(*answers.pop(0))
    command = node('say(await kindOf(acquire({ profile: "p", task, wait: 100 }, async () => {})))', "", "t")
    settings = {"PROFILELEASE_SERVER": f"http://127.0.0.1:{shop.port}", "PROFILELEASE_ACCESS_TOKEN": "plt_1"}
    ran = subprocess.run(command, env=os.environ | settings, cwd=EXAMPLES, capture_output=True, timeout=150)
    assert ran.stdout == b'said ["AlreadyDone"]\n', ran.stderr
    assert (answers, len({request.headers["Idempotency-Key"] for request in shop.requests})) == ([], 1)


@pytest.mark.parametrize(("before", "in_prepare", "acts"), [(0, 0, True), (1, 0, False), (0, 1, False)])
def test_once_looks_first_when_a_person_has_had_the_tab(before, in_prepare, acts):
    script = f"""
        const summary = {{ finished: [], doubt: null, attempt: 1, hand_offs: {before} }};
        let acted = false;
        await new Lease(summary, "", async () => summary).once("pay", () => (acted = true), {{
          prepare: () => (summary.hand_offs += {in_prepare}),
          check: () => true,
        }});
        say(acted);
    """
    assert said(*node(script)) == [acts]
