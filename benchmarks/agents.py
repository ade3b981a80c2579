"""What `profilelease mcp` adds to a tool call, and how soon an agent that waits has its first page."""

import os
import time

from benchmarks.measuring import bench, interleave, rounds_or, show, sized, timed
from profilelease.services.context import Fleet
from profilelease.store import waiters
from tests.support.clients.agents import agent, host_of, playwright_mcp
from tests.support.network.site import Site
from tests.support.product import stores
from tests.support.waiting import until

CALLS = {
    "a snapshot": ("browser_snapshot", {}),
    "a key press": ("browser_press_key", {"key": "a"}),
    "a click that writes": ("browser_click", {"target": "button"}),
}
PAGE = """<button onclick="fetch('/echo', {method: 'POST'}).then(r => r.text())">Save</button>"""
UNHURRIED = ("--timeout-settle", "0")  # Playwright MCP's own half second of waiting would only add its noise


def added_to_calls(site):
    """Against the same tools under `run`, so with a lease on both sides."""
    for name in ("behind", "alone"):
        stores.add(name)
    tools = (*playwright_mcp(), *UNHURRIED)
    with agent("behind", *tools) as behind, host_of("profilelease", "run", "alone", *tools) as alone:
        for each in (behind, alone):
            each.call("browser_navigate", url=site.serve("/save", PAGE))
        for title, (tool, arguments) in CALLS.items():
            sides = [
                lambda each=each, tool=tool, given=arguments: timed(lambda: each.call(tool, **given))
                for each in (behind, alone)
            ]
            slower, quicker = interleave(61, *sides)
            note = f"[of {sorted(quicker)[len(quicker) // 2] * 1000:.1f} ms]"
            added = [1000 * (a - b) for a, b in zip(slower, quicker, strict=True)]
            show(f"Added to {title}", added, " ms", at_most=10, note=note)


def hand_over_s(holder, waiter, site):
    """From before the holder closes its browser to the waiter's result."""
    page = waiter.begin("browser_navigate", url=site.url)
    with Fleet() as fleet:
        wants = [waiters.for_profile("shared")]
        until(lambda: waiters.ahead(fleet.store, wants, fleet.store.now(), fleet.store.now()), "the waiter")
    began = time.monotonic()
    holder.call("browser_close")
    assert not page.result(100).failed
    return time.monotonic() - began


def hand_overs(site):
    stores.add("shared")
    with agent("shared", *playwright_mcp()) as one, agent("shared", *playwright_mcp()) as other:
        one.call("browser_navigate", url=site.url)
        turns = [(one, other), (other, one)] * rounds_or(5)
        times_s = [hand_over_s(*pair, site) for pair in turns[: sized(None, 1)]]
    show(
        "From giving back to the next first page",
        times_s,
        " s",
        at_most=3,
        note=f"[slowest {max(times_s):.2f} s]",
    )


if __name__ == "__main__":
    with bench() as folder, Site() as site:
        os.environ["XDG_CACHE_HOME"] = str(folder)
        os.chdir(folder)  # Playwright MCP writes its snapshots there
        added_to_calls(site)
        hand_overs(site)
