"""The commands, the API and the console's lists in a fleet of a usual size, and in one of ten times that."""

import contextlib
import itertools
import json
import os
import subprocess
import time
from functools import partial

from benchmarks.filling import fill, name_of
from benchmarks.measuring import AT_TEN_TIMES, bench, interleave, show_ratio, sized, timed
from profilelease.core.leasing import progress
from profilelease.core.records import StoredCheckpoint
from profilelease.core.writes.ledger import Risk, Write
from profilelease.services.context import Fleet
from tests.support.product import histories, stores
from tests.support.product.commands import PROFILELEASE
from tests.support.serving.console import Console

USUAL = sized(100, 5)  # profiles and rules. There are a fifth as many reviews, approvals and questions


def fill_home(folder, size):
    """Returns the id of an incident that has `size` writes in doubt, on a profile with five times as many events."""
    with Fleet() as fleet:
        fill(fleet, size, 10 * size)
        for number in range(0, size, 5):
            histories.in_review(fleet, name_of(number), url=f"https://shop.example/api/v{number}/track")
            for offset, wait in [(1, histories.ask), (2, histories.question)]:
                name = name_of(number + offset)
                wait(fleet, name, histories.grant(fleet, name, f"task-{name}", approve="all"))
        stores.add("busy")
        commit = partial(histories.apply, fleet, "busy", token := histories.grant(fleet, "busy", "long"))
        for number in range(3 * size):
            commit(progress.checkpoint, StoredCheckpoint(f"page-{number}"))
        for number in range(size):
            url = f"https://shop.example/items/{number}/save"
            commit(progress.request, Write(id=f"w{number}", method="POST", url=url, risk=Risk.PLAIN, why=""))
            commit(progress.answer, f"w{number}", 504)
        incident = histories.crash(fleet, "busy", token)
    for number in range(size):
        stores.rule("harmless", f"https://stats{number}.example/collect/*")
    cookie = {"value": "v" * 100, "path": "/", "expires": time.time() + 86_400}
    cookies = [cookie | {"name": f"c{n}", "domain": f"site{n // 10}.example"} for n in range(3 * size)]
    (folder / "cookies.json").write_text(json.dumps(cookies))
    return incident.id


def works(stack, folder, size):
    folder.mkdir()
    os.environ["PROFILELEASE_HOME"] = str(folder / "home")
    incident, environment, numbers = fill_home(folder, size), dict(os.environ), itertools.count()
    client = stack.enter_context(Console()).client("admin")

    def command(*words, **options):
        options |= {"env": environment, "cwd": folder, "stdout": subprocess.DEVNULL, "text": True}
        subprocess.run([*PROFILELEASE, *words], check=True, **options)

    def add_from_csv():
        batch = next(numbers)
        command("import", "-", input="name\n" + "".join(f"new-{batch}-{n}\n" for n in range(size)))

    lines = ["list", "review", "approvals", "questions", "show busy", "log busy", "recover", "prune"]
    lines += ["rules list", "rules suggest", "rules test https://shop.example/pay"]
    pages = ["/", "/rules", "/approvals", "/profiles/busy", "/incidents/ID"]
    pages += [f"/api/v1/{path}" for path in ("rules", "rules/suggestions", "questions", "incidents/ID")]
    return {
        **{line: partial(command, *line.split()) for line in lines},
        **{p: lambda p=p: client.get(p.replace("ID", incident)).raise_for_status() for p in pages},
        "add --cookies": lambda: command("add", f"cookies-{next(numbers)}", "--cookies", "cookies.json"),
        "import": add_from_csv,  # last, as it makes the fleet grow
    }


if __name__ == "__main__":
    with bench() as folder, contextlib.ExitStack() as stack:
        large, usual = (works(stack, folder / str(size), size) for size in (10 * USUAL, USUAL))
        for title in usual:
            times = interleave(5, partial(timed, large[title]), partial(timed, usual[title]))
            show_ratio(title, *times, at_most=AT_TEN_TIMES)
