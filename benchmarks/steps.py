"""What a task's past costs: its finished steps while it runs, and its checkpoint once it is done."""

import itertools
import os

import psutil
from msgspec.structs import replace

import profilelease
from benchmarks.measuring import bench, interleave, rounds_or, show, show_ratio, sized, timed
from profilelease.core.change import Change
from profilelease.core.leasing.progress import MAX_STEPS
from profilelease.services.context import Fleet
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.services.postgres import on_postgres

ROUNDS = 7
STEPS = sized(100, 2)  # in a round, so that what the store does only now and then counts too
TASKS = sized(200, 2)
CHECKPOINT_BYTES = 100_000


def work(lease, numbers):
    """As the manual has it, each step is skipped if it is finished."""
    for name in (f"order-{number:08}" for number in numbers):
        if not lease.finished(name):
            with lease.step(name):
                pass


def skip_to(name, count):
    def finish_them(s):
        change, finished = Change(s), {f"order-{number:08}": False for number in range(count)}
        change.set_task(ledger=replace(s.task.ledger, finished=finished))
        return change

    with Fleet() as fleet:
        fleet.store.update(name, finish_them)


def late_against_early(database):
    def measure(lease, first):
        guard = psutil.Process(stores.profile(lease.profile).lease.guard_pid)
        before = guard.io_counters().write_chars
        took_s = timed(work, lease, range(first, first + STEPS))
        return took_s / STEPS, (guard.io_counters().write_chars - before) / STEPS

    def early():
        short.next_task(f"short-{next(tasks)}")
        skip_to("short", 100 - STEPS // 2)
        return measure(short, 100 - STEPS // 2)

    stores.add("long")
    stores.add("short")
    skipped, tasks = MAX_STEPS - (rounds_or(ROUNDS) + 1) * STEPS, itertools.count()
    firsts = itertools.count(skipped, STEPS)
    with profilelease.acquire("long", task="long") as long, profilelease.acquire("short") as short:
        skip_to("long", skipped)
        rounds = interleave(ROUNDS, lambda: measure(long, next(firsts)), early)
    (late_s, late_bytes), (early_s, early_bytes) = (zip(*each, strict=True) for each in rounds)
    show_ratio(f"Step 10,000 against step 100, on {database}", late_s, early_s, at_most=1.3)
    if database == "SQLite":
        show("  written for step 10,000", [each / 1000 for each in late_bytes], " kB")
        show("  written for step 100", [each / 1000 for each in early_bytes], " kB")


def pruned():
    def stored_bytes():
        with Fleet() as fleet:
            sql = """SELECT page_size * (page_count - freelist_count)
                     FROM pragma_page_size, pragma_page_count, pragma_freelist_count"""
            return fleet.store.value(sql)

    stores.add("done")
    before = stored_bytes()
    with profilelease.acquire("done") as lease:
        for number in range(TASKS):
            lease.next_task(f"done-{number}")
            lease.checkpoint("result", os.urandom(CHECKPOINT_BYTES // 2).hex())
    cli("prune", "done", "--days", 0)
    kept_kb = (stored_bytes() - before) / TASKS / 1000
    show("Kept after `prune`, of a task with 100 kB", [kept_kb], " kB", at_most=2)


if __name__ == "__main__":
    with bench() as folder:
        late_against_early("SQLite")
        pruned()
        with on_postgres(folder):
            late_against_early("PostgreSQL")
