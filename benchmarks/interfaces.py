"""A worker's features through each interface, at a usual size and at ten times that."""

import contextlib
import itertools
import json
import os
import subprocess
import threading
from functools import partial
from unittest.mock import patch

import profilelease
from benchmarks.measuring import AT_TEN_TIMES, bench, interleave, show_ratio, sized, timed
from profilelease.client.program import environment
from tests.support.clients.agents import agent, playwright_mcp
from tests.support.clients.tools import cdp
from tests.support.network.site import Site
from tests.support.product import approvals, questions, stores
from tests.support.product.commands import PROFILELEASE
from tests.support.serving.servers import Server

USUAL = sized(100, 2)
NUMBERS = itertools.count()


def rows(size):
    """About 100 bytes each."""
    return [{"sku": os.urandom(8).hex(), "title": "Tea, 250 g " * 5, "count": n} for n in range(size)]


def compare(title, work_of):
    """`work_of` is given a size, and returns what to time."""
    times = interleave(9, *(partial(timed, work_of(size)) for size in (10 * USUAL, USUAL)))
    show_ratio(title, *times, at_most=AT_TEN_TIMES)


@contextlib.contextmanager
def browsing(site, name, tabs=1, **options):
    """Yields the lease, its browser, and a function that runs a script in its last tab."""
    with profilelease.acquire(name, task=f"task-{next(NUMBERS)}", **options) as lease, cdp(lease) as browser:
        sessions = [browser.visit(f"{site.url}/login?account=ann") for _ in range(tabs)]

        def evaluate(script):
            reply = browser.send("Runtime.evaluate", sessions[-1], expression=script, awaitPromise=True)
            assert "exceptionDetails" not in reply["result"], reply

        yield lease, browser, evaluate


def post(size, path="/echo"):
    body = json.dumps(json.dumps({"batch": next(NUMBERS), "rows": rows(size)}))
    options = f"method: 'POST', headers: {{'Content-Type': 'application/json'}}, body: {body}"
    return f"fetch('{path}', {{{options}}}).then(answer => answer.text())"


def beside(person, work):
    def both():
        (thread := threading.Thread(target=person)).start()
        work()
        thread.join()

    return both


def in_python(site, name, through):
    with browsing(site, name) as (lease, _, evaluate):

        def once(size):
            sent = []
            lease.once(
                f"pay-{next(NUMBERS)}", lambda: sent.append(evaluate(post(size))), check=lambda: bool(sent)
            )

        def ask(size):
            return beside(
                lambda: questions.answer(questions.asked(name), text="1234"),
                partial(lease.ask, "?" * (size // 4 + 1), reply=True),
            )

        compare(f"{through}: a checkpoint of 10 kB", lambda size: lambda: lease.checkpoint("c", rows(size)))
        compare(f"{through}: a write of 10 kB", lambda size: lambda: evaluate(post(size)))
        compare(f"{through}: `once` with that write", lambda size: partial(once, size))
        compare(f"{through}: a question and its answer", ask)
    with browsing(site, name, approve="all") as (_, _, evaluate):
        compare(
            f"{through}: that write, approved",
            lambda size: beside(lambda: approvals.approve(approvals.asked()), lambda: evaluate(post(size))),
        )


def over_cdp_and_under_run(site):
    with browsing(site, "local") as (lease, browser, _):

        def over_cdp(size):
            assert "result" in browser.send("ProfileLease.checkpoint", name="c", data=rows(size))

        def under_run(size):
            command = [*PROFILELEASE, "checkpoint", "c", json.dumps(rows(size))]
            subprocess.run(command, env=environment(lease), check=True)

        compare("CDP: a checkpoint of 10 kB", lambda size: partial(over_cdp, size))
        compare("`run`: a checkpoint of 10 kB", lambda size: partial(under_run, size))


def in_leases_of_that_size(site):
    with contextlib.ExitStack() as stack:

        def lease_with(**options):
            stores.add(name := f"sized-{next(NUMBERS)}")
            return stack.enter_context(browsing(site, name, **options))

        def next_task(size):
            lease, _, evaluate = lease_with(tabs=size // 50 + 1)
            return lambda: (evaluate(post(1)), lease.next_task(f"task-{next(NUMBERS)}"))

        def limited(size):
            hosts = ["127.0.0.1", *(f"shop{number}.example" for number in range(size // 20))]
            _, _, evaluate = lease_with(sites=hosts, load_from=hosts)
            return partial(evaluate, "Promise.all([...Array(50).keys()].map(n => fetch(`/image?n=${n}`)))")

        compare("Python: `next_task` with 3 tabs", next_task)
        compare("Python: 50 requests, limited to 5 hosts", limited)


def through_mcp(site):
    with contextlib.ExitStack() as stack:

        def snapshot(size):
            stores.add(name := f"agent-{size}")
            chat = stack.enter_context(agent(name, *playwright_mcp()))
            links = "".join(f'<p><a href="/{row["sku"]}">{row["title"]}</a>' for row in rows(size))
            chat.call("browser_navigate", url=site.serve(f"/links-{size}", links))
            return partial(chat.call, "browser_snapshot")

        compare("MCP: a snapshot of 100 links", snapshot)


if __name__ == "__main__":
    with bench() as folder, Site() as site:
        os.environ["XDG_CACHE_HOME"] = str(folder)
        os.chdir(folder)  # Playwright MCP writes its snapshots there
        for name in ("local", "remote"):
            stores.add(name)
        in_python(site, "local", "Python")
        over_cdp_and_under_run(site)
        in_leases_of_that_size(site)
        through_mcp(site)
        with Server() as server:
            token = server.worker_token("remote")
            with patch.dict(os.environ, PROFILELEASE_SERVER=server.url, PROFILELEASE_ACCESS_TOKEN=token):
                in_python(site, "remote", "Server")
